#include "csrc/comm/copier.h"

#include <ATen/cuda/CUDAEvent.h>
#include <c10/cuda/CUDAGuard.h>
#include <c10/cuda/CUDAStream.h>

namespace fatwood::comm {
namespace {

class CudaCopier final : public Copier {
 public:
  at::Tensor copy(const at::Tensor& tensor, c10::Device device,
                  std::optional<c10::Stream> stream) const override {
    // Between GPUs this is a peer copy, which torch orders with the current streams of both. A
    // copy to the host blocks, since no stream would tell its reader when it is complete.
    const auto start = [&] {
      return tensor.to(device, tensor.scalar_type(), /*non_blocking=*/device.is_cuda(),
                       /*copy=*/true, at::MemoryFormat::Contiguous);
    };
    if (!stream) {
      return start();
    }
    const c10::cuda::CUDAStream side(*stream);
    const c10::cuda::CUDAStream current = c10::cuda::getCurrentCUDAStream(device.index());
    if (tensor.device() == device) {
      follow(side, current);
      tensor.record_stream(side);
    }
    at::Tensor result;
    {
      const c10::cuda::CUDAStreamGuard guard(side);
      result = start();
    }
    follow(current, side);
    result.record_stream(current);
    return result;
  }

 private:
  static void follow(c10::cuda::CUDAStream later, c10::cuda::CUDAStream earlier) {
    at::cuda::CUDAEvent event;
    event.record(earlier);
    event.block(later);
  }
};

[[maybe_unused]] const bool registered = (register_copier(new CudaCopier), true);

}  // namespace
}  // namespace fatwood::comm
