#include "csrc/executor/device.h"

#include <ATen/Context.h>

#include <charconv>

#include "csrc/build/missing.h"
#include "csrc/device/backend.h"
#include "csrc/storage/json.h"

namespace fatwood::executor {

c10::Device device_named(const std::string& name) {
  if (name == "cpu") {
    return c10::kCPU;
  }
  constexpr std::string_view kPrefix = "cuda:";
  unsigned index = 0;
  const char* end = name.data() + name.size();
  const bool has_index =
      name.starts_with(kPrefix) && std::from_chars(name.data() + kPrefix.size(), end, index) ==
                                       std::from_chars_result{end, std::errc()};
  TORCH_CHECK_VALUE(name == "cuda" || has_index, "The device is ", storage::shown(name),
                    ". Use `cpu`, `cuda`, or `cuda:N` for one GPU of several.");
  if (!device::backend().has_cuda()) {
    throw NotBuiltError("The device " + storage::shown(name), "CUDA", "cuda");
  }
  const unsigned count = device::backend().device_count();
  TORCH_CHECK_VALUE(index < count, "The device is ", storage::shown(name),
                    ", and this process sees ", count,
                    " GPUs. Use `cpu`, or check the driver and CUDA_VISIBLE_DEVICES.");
  at::globalContext().lazyInitDevice(c10::kCUDA);
  return has_index ? c10::Device(c10::kCUDA, index)
                   : c10::impl::getDeviceGuardImpl(c10::kCUDA)->getDevice();
}

}  // namespace fatwood::executor
