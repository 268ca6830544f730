#include "csrc/device/backend.h"

#include <c10/cuda/CUDAException.h>
#include <c10/cuda/CUDAFunctions.h>
#include <c10/cuda/CUDAGuard.h>
#include <c10/cuda/CUDAStream.h>
#include <c10/util/ScopeExit.h>
#include <cuda_runtime_api.h>
#include <nvtx3/nvToolsExt.h>

#include "cuda/device/architectures.h"
#include "cuda/device/event.h"
#include "cuda/device/graph.h"

namespace fatwood::device {
namespace {

class CudaBackend final : public Backend {
 public:
  bool has_cuda() const override { return true; }

  std::vector<std::string> architectures() const override {
    std::vector<std::string> names;
    for (const int number : compiled_architectures()) {
      names.push_back(std::to_string(number / 100) + "." + std::to_string(number / 10 % 10));
    }
    return names;
  }

  int device_count() const override { return c10::cuda::device_count(); }

  std::optional<Stream> stream_to_time(bool may_start_device) const override {
    const c10::DeviceIndex device = c10::cuda::current_device();
    if ((!may_start_device && !c10::cuda::hasPrimaryContext(device)) || is_capturing(device)) {
      return std::nullopt;
    }
    const c10::cuda::CUDAStream stream = c10::cuda::getCurrentCUDAStream(device);
    return Stream{device, stream.id(), stream.stream()};
  }

  std::unique_ptr<Event> make_event() const override { return make_cuda_event(); }

  std::unique_ptr<Graph> capture(const std::function<void()>& work) const override {
    return capture_cuda_graph(work);
  }

  bool is_capturing(int device) const override {
    const c10::cuda::CUDAGuard on_device(device);  // Or asking could start another device.
    cudaStreamCaptureStatus capture = cudaStreamCaptureStatusNone;
    C10_CUDA_CHECK(cudaStreamIsCapturing(c10::cuda::getCurrentCUDAStream(device), &capture));
    return capture != cudaStreamCaptureStatusNone;
  }

  void wait_for(int device, void* stream) const override {
    const c10::cuda::CUDAGuard on_device(device);
    if (!stream) {
      c10::cuda::device_synchronize();
      return;
    }
    // Torch's own class for streams cannot hold CUDA's two special handles, which are 1 and 2.
    cudaEvent_t queued = nullptr;
    C10_CUDA_CHECK(cudaEventCreateWithFlags(&queued, cudaEventDisableTiming));
    const auto destroy =
        c10::make_scope_exit([&] { C10_CUDA_CHECK_WARN(cudaEventDestroy(queued)); });
    C10_CUDA_CHECK(cudaEventRecord(queued, static_cast<cudaStream_t>(stream)));
    C10_CUDA_CHECK(cudaStreamWaitEvent(c10::cuda::getCurrentCUDAStream(device), queued));
  }

  void push_range(const char* name) const override { nvtxRangePushA(name); }

  void pop_range() const override { nvtxRangePop(); }

  void mark(const char* name) const override { nvtxMarkA(name); }
};

[[maybe_unused]] const bool registered = (register_backend(new CudaBackend), true);

}  // namespace
}  // namespace fatwood::device
