#include "csrc/device/backend.h"

#include <c10/cuda/CUDAException.h>
#include <c10/cuda/CUDAStream.h>
#include <cuda_runtime_api.h>
#include <nvtx3/nvToolsExt.h>

#include "cuda/device/architectures.h"

namespace fatwood::device {
namespace {

class CudaEvent final : public Event {
 public:
  CudaEvent() {
    const c10::cuda::CUDAStream stream = c10::cuda::getCurrentCUDAStream();
    device_ = stream.device_index();
    cudaEvent_t event = nullptr;
    C10_CUDA_CHECK(cudaEventCreateWithFlags(&event, cudaEventDefault));
    event_.reset(event);
    C10_CUDA_CHECK(cudaEventRecord(event, stream));
  }

  double milliseconds_until(const Event& later) const override {
    const auto& end = static_cast<const CudaEvent&>(later);
    TORCH_CHECK(device_ == end.device_, "A span began on cuda:", int{device_},
                " and ended on cuda:", int{end.device_},
                ", whose clocks cannot be compared. Switch devices outside the span.");
    // The two may be on different streams, so neither implies the other.
    C10_CUDA_CHECK(cudaEventSynchronize(event_.get()));
    C10_CUDA_CHECK(cudaEventSynchronize(end.event_.get()));
    float milliseconds = 0;
    C10_CUDA_CHECK(cudaEventElapsedTime(&milliseconds, event_.get(), end.event_.get()));
    return milliseconds;
  }

 private:
  struct Destroy {
    void operator()(cudaEvent_t event) const { C10_CUDA_CHECK_WARN(cudaEventDestroy(event)); }
  };

  std::unique_ptr<CUevent_st, Destroy> event_;
  c10::DeviceIndex device_ = 0;
};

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

  std::unique_ptr<Event> record_event() const override { return std::make_unique<CudaEvent>(); }

  void push_range(const std::string& name) const override { nvtxRangePushA(name.c_str()); }

  void pop_range() const override { nvtxRangePop(); }
};

[[maybe_unused]] const bool registered = (register_backend(new CudaBackend), true);

}  // namespace
}  // namespace fatwood::device
