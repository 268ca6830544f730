#include "cuda/device/graph.h"

#include <ATen/cuda/CUDAGeneratorImpl.h>
#include <ATen/cuda/CUDAGraph.h>
#include <c10/cuda/CUDACachingAllocator.h>
#include <c10/cuda/CUDAGuard.h>

#include <map>
#include <mutex>

namespace fatwood::device {
namespace {

// A stream that nothing else uses while this lives. Torch keeps a cuBLAS workspace for each stream,
// and frees it with any graph that was captured there, so one of torch's 32 pooled streams will not
// do. None is ever destroyed, because the allocator remembers the streams of its blocks.
class OwnStream {
 public:
  OwnStream() {
    const std::lock_guard lock(mutex());
    if (std::vector<cudaStream_t>& streams = idle(device_); streams.empty()) {
      C10_CUDA_CHECK(cudaStreamCreateWithFlags(&handle_, cudaStreamNonBlocking));
    } else {
      handle_ = streams.back();
      streams.pop_back();
    }
  }
  OwnStream(const OwnStream&) = delete;
  OwnStream& operator=(const OwnStream&) = delete;

  ~OwnStream() {
    const std::lock_guard lock(mutex());
    idle(device_).push_back(handle_);
  }

  c10::cuda::CUDAStream get() const { return c10::cuda::getStreamFromExternal(handle_, device_); }

 private:
  static std::mutex& mutex() {
    static std::mutex mutex;
    return mutex;
  }

  static std::vector<cudaStream_t>& idle(c10::DeviceIndex device) {
    static auto& streams = *new std::map<c10::DeviceIndex, std::vector<cudaStream_t>>;
    return streams[device];
  }

  const c10::DeviceIndex device_ = c10::cuda::current_device();
  cudaStream_t handle_ = nullptr;
};

// Torch's class gives the capture a memory pool of its own, and handles the default generator.
struct CudaGraph final : Graph {
  void replay() override { graph.replay(); }

  OwnStream stream;  // It must outlive the graph.
  at::cuda::CUDAGraph graph;
};

struct NoWarnings final : c10::WarningHandler {
  void process(const c10::Warning& /*warning*/) override {}
};

// If CUDA has given up on a capture, `capture_end` throws before it has told the generator, and in
// torch 2.11 the allocator. So it gets an empty capture to end in that one's place.
void abandon(at::cuda::CUDAGraph& graph, cudaStream_t stream) {
  cudaGraph_t unfinished = nullptr;
  if (cudaStreamEndCapture(stream, &unfinished) == cudaSuccess) {
    C10_CUDA_CHECK_WARN(cudaGraphDestroy(unfinished));
  }
  C10_CUDA_CLEAR_ERROR();
  C10_CUDA_CHECK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeThreadLocal));
  NoWarnings silence;  // It would say that the graph is empty.
  const c10::WarningUtils::WarningHandlerGuard quietly(&silence);
  graph.capture_end();
}

}  // namespace

std::unique_ptr<Graph> capture_cuda_graph(const std::function<void()>& work) {
  // Torch allows one capture at a time.
  static std::mutex captures;
  const std::lock_guard lock(captures);

  // The graph's pool cannot use cached blocks, and during a capture the allocator frees none.
  c10::cuda::getCurrentCUDAStream().synchronize();
  c10::cuda::CUDACachingAllocator::emptyCache();

  auto captured = std::make_unique<CudaGraph>();
  const c10::cuda::CUDAStream stream = captured->stream.get();
  const c10::cuda::CUDAStreamGuard on_stream(stream);
  captured->graph.capture_begin({0, 0}, cudaStreamCaptureModeThreadLocal);
  try {
    work();
    TORCH_CHECK(
        c10::cuda::currentStreamCaptureStatusMayInitCtx() == c10::cuda::CaptureStatus::Active,
        "An op made a call that CUDA cannot capture.");
  } catch (...) {
    abandon(captured->graph, stream);
    throw;
  }
  captured->graph.capture_end();
  stream.synchronize();
  return captured;
}

}  // namespace fatwood::device
