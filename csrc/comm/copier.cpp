#include "csrc/comm/copier.h"

#include <atomic>

#include "csrc/build/missing.h"

namespace fatwood::comm {
namespace {

std::atomic<const Copier*> registered{nullptr};

}  // namespace

at::Tensor Copier::copy(const at::Tensor& tensor, c10::Device device,
                        std::optional<c10::Stream> /*stream*/) const {
  if (!tensor.is_cpu() || !device.is_cpu()) {
    throw NotBuiltError(c10::str("A copy from ", tensor.device(), " to ", device), "CUDA", "cuda");
  }
  return tensor.clone(at::MemoryFormat::Contiguous);
}

const Copier& copier() {
  static const Copier without_cuda;
  const Copier* found = registered.load();
  return found ? *found : without_cuda;
}

void register_copier(const Copier* copier) { registered.store(copier); }

}  // namespace fatwood::comm
