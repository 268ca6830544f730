#include "csrc/base/zero_pages.h"

#include <cstring>

#include "csrc/base/copy.h"
#include "csrc/base/host.h"
#include "csrc/system/pages.h"

namespace fatwood {
namespace {

Tensor bytes_in(const Tensor& tensor, int64_t count) {
  return {tensor.memory(), Type::kUInt8, {count}, {}, 0, tensor.device()};
}

}  // namespace

Tensor zero_pages(Ints sizes, Type type) {
  const size_t bytes = std::max<size_t>(bytes_for(sizes, type), 1);
  void* const data = system::map_zeros(bytes);
  FATWOOD_CHECK_AS(OutOfMemoryError, data, "There is no memory for state of ",
                   describe(type, sizes), ".");
  const std::shared_ptr<void> owner(data, [bytes](void* pages) { system::unmap(pages, bytes); });
  return {host().wrap(data, bytes, kCpu, owner), type, sizes};
}

void clear_pages(const Tensor& tensor) {
  if (!tensor.device().is_cpu() || !system::zero_again(tensor.mutable_data(), tensor.nbytes())) {
    fill(tensor, 0);
  }
}

Tensor used_bytes(const Tensor& tensor) {
  static constexpr char kZeros[256] = {};
  const Tensor all = moved_to(tensor, kCpu);
  size_t count = all.nbytes();
  for (size_t step; (step = std::min(count, sizeof kZeros)) &&
                    std::memcmp(all.data<char>() + count - step, kZeros, step) == 0;) {
    count -= step;
  }
  return bytes_in(all, count);
}

void set_bytes(const Tensor& tensor, const Tensor& bytes) {
  clear_pages(tensor);
  copy(bytes_in(tensor, bytes.numel()), bytes);
}

}  // namespace fatwood
