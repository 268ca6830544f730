#include "cuda/device/graph.h"

#include <ATen/cuda/CUDAGeneratorImpl.h>
#include <ATen/cuda/CUDAGraph.h>
#include <c10/cuda/CUDAGuard.h>

namespace fatwood::device {
namespace {

// Torch's class gives the capture a memory pool of its own, and handles the default generator.
struct CudaGraph final : Graph {
  void replay() override { graph.replay(); }

  at::cuda::CUDAGraph graph;
};

}  // namespace

std::unique_ptr<Graph> capture_cuda_graph(const std::function<void()>& work) {
  auto captured = std::make_unique<CudaGraph>();
  // The default stream cannot be captured.
  c10::cuda::getCurrentCUDAStream().synchronize();
  const c10::cuda::CUDAStream stream = c10::cuda::getStreamFromPool();
  const c10::cuda::CUDAStreamGuard on_stream(stream);
  captured->graph.capture_begin({0, 0}, cudaStreamCaptureModeThreadLocal);
  try {
    work();
  } catch (...) {
    try {
      captured->graph.capture_end();
    } catch (const c10::Error&) {  // It would only say that the capture has failed.
    }
    throw;
  }
  captured->graph.capture_end();
  stream.synchronize();
  return captured;
}

}  // namespace fatwood::device
