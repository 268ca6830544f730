#include "csrc/executor/device.h"

#include <charconv>

#include "csrc/base/host.h"
#include "csrc/build/missing.h"
#include "csrc/device/backend.h"
#include "csrc/storage/json.h"

namespace fatwood::executor {

Device device_named(const std::string& name) {
  if (name == "cpu") {
    return kCpu;
  }
  constexpr std::string_view kPrefix = "cuda:";
  unsigned index = 0;
  const char* end = name.data() + name.size();
  const bool has_index =
      name.starts_with(kPrefix) && std::from_chars(name.data() + kPrefix.size(), end, index) ==
                                       std::from_chars_result{end, std::errc()};
  FATWOOD_CHECK_VALUE(name == "cuda" || has_index, "The device is ", storage::shown(name),
                      ". Use `cpu`, `cuda`, or `cuda:N` for one GPU of several.");
  if (!device::backend().has_cuda()) {
    throw NotBuiltError("The device " + storage::shown(name), "CUDA", "cuda");
  }
  const unsigned count = device::backend().device_count();
  FATWOOD_CHECK_VALUE(index < count, "The device is ", storage::shown(name),
                      ", and this process sees ", count,
                      " GPUs. Use `cpu`, or check the driver and CUDA_VISIBLE_DEVICES.");
  return host().open_gpu(has_index ? static_cast<int>(index) : -1);
}

}  // namespace fatwood::executor
