#include "cuda/device/event.h"

#include <c10/cuda/CUDAException.h>
#include <c10/cuda/CUDAFunctions.h>
#include <c10/cuda/CUDAGraphsC10Utils.h>
#include <cuda_runtime_api.h>

#include <map>
#include <mutex>

namespace fatwood::device {
namespace {

// While any stream is captured into a graph, asking about an event would otherwise end the capture.
struct BesideCaptures {
  c10::cuda::CUDAStreamCaptureModeGuard guard{cudaStreamCaptureModeRelaxed};
};

// A stream of the current device that nothing else uses or waits for.
cudaStream_t idle_stream(int device) {
  static std::mutex mutex;
  static auto& streams = *new std::map<int, cudaStream_t>;
  const std::lock_guard lock(mutex);
  cudaStream_t& stream = streams[device];
  if (!stream) {
    C10_CUDA_CHECK(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
  }
  return stream;
}

class CudaEvent final : public Event {
 public:
  CudaEvent() { C10_CUDA_CHECK(cudaEventCreateWithFlags(&event_, cudaEventDefault)); }
  CudaEvent(const CudaEvent&) = delete;
  CudaEvent& operator=(const CudaEvent&) = delete;

  // It fails only once the context is lost, and the event with it.
  ~CudaEvent() override { C10_CUDA_IGNORE_ERROR(cudaEventDestroy(event_)); }

  void record(const Stream& stream) override {
    C10_CUDA_CHECK(cudaEventRecord(event_, static_cast<cudaStream_t>(stream.handle)));
  }

  void record_now() override {
    const BesideCaptures allowed;
    C10_CUDA_CHECK(cudaEventRecord(event_, idle_stream(device_)));
    C10_CUDA_CHECK(cudaEventSynchronize(event_));
  }

  bool has_happened() const override {
    const BesideCaptures allowed;
    const cudaError_t state = cudaEventQuery(event_);
    if (state == cudaErrorNotReady) {
      C10_CUDA_CLEAR_ERROR();
      return false;
    }
    C10_CUDA_CHECK(state);
    return true;
  }

  double milliseconds_until(const Event& later) const override {
    const auto& end = static_cast<const CudaEvent&>(later);
    TORCH_CHECK(device_ == end.device_, "Events of cuda:", device_, " and cuda:", end.device_,
                " cannot be compared.");
    const BesideCaptures allowed;
    float milliseconds = 0;
    C10_CUDA_CHECK(cudaEventElapsedTime(&milliseconds, event_, end.event_));
    return milliseconds;
  }

 private:
  const int device_ = c10::cuda::current_device();
  cudaEvent_t event_ = nullptr;
};

}  // namespace

std::unique_ptr<Event> make_cuda_event() { return std::make_unique<CudaEvent>(); }

}  // namespace fatwood::device
