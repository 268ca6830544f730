// The recording library's memory and graphs. With them, torch's own allocator and CUDAGraph run.
// The only work is copying: a capture collects its copies, and a launch carries them out.
#include <cuda_runtime_api.h>
#include <torch/library.h>

#include <cstring>
#include <functional>
#include <map>
#include <optional>
#include <vector>

#include "tests/runtime/recorder.h"

struct CUgraph_st {
  std::vector<std::function<void()>> copies;
};

struct CUgraphExec_st : CUgraph_st {};

namespace {

using recorder::note;
using recorder::number;

struct Capture {
  cudaStream_t stream;
  unsigned long long id;
  bool is_invalidated = false;
  CUgraph_st graph = {};
};

std::optional<Capture> capture;
bool all_are_capturing = false;

auto& blocks = *new std::map<const char*, size_t>;
size_t used = 0, capacity = SIZE_MAX;

cudaStreamCaptureStatus status_of(cudaStream_t stream) {
  if (!capture || capture->stream != stream) {
    return all_are_capturing ? cudaStreamCaptureStatusActive : cudaStreamCaptureStatusNone;
  }
  return capture->is_invalidated ? cudaStreamCaptureStatusInvalidated
                                 : cudaStreamCaptureStatusActive;
}

}  // namespace

TORCH_LIBRARY_FRAGMENT(recorder, m) {
  m.def("set_capturing", [](bool value) { all_are_capturing = value; });
  m.def("set_free_bytes", [](int64_t bytes) { capacity = used + bytes; });
}

extern "C" {

cudaError_t cudaGetDeviceProperties(cudaDeviceProp* properties, int /*device*/) {
  *properties = {};
  properties->major = 8;
  properties->totalGlobalMem = size_t{1} << 34;
  return cudaSuccess;
}

cudaError_t cudaMemGetInfo(size_t* free, size_t* total) {
  *free = capacity - used;
  *total = capacity;
  return cudaSuccess;
}

cudaError_t cudaMalloc(void** memory, size_t bytes) {
  if (bytes > capacity - used) {
    return cudaErrorMemoryAllocation;
  }
  *memory = std::aligned_alloc(512, bytes);
  used += blocks[static_cast<char*>(*memory)] = bytes;
  return cudaSuccess;
}

cudaError_t cudaFree(void* memory) {
  if (memory) {
    used -= blocks.extract(static_cast<char*>(memory)).mapped();
    std::free(memory);
  }
  return cudaSuccess;
}

cudaError_t cudaPointerGetAttributes(cudaPointerAttributes* attributes, const void* pointer) {
  const auto* byte = static_cast<const char*>(pointer);
  auto block = blocks.upper_bound(byte);
  const bool is_ours = block != blocks.begin() && (--block, byte < block->first + block->second);
  *attributes = {};
  attributes->type = is_ours ? cudaMemoryTypeDevice : cudaMemoryTypeUnregistered;
  return cudaSuccess;
}

cudaError_t cudaMemcpyAsync(void* to, const void* from, size_t bytes, cudaMemcpyKind /*kind*/,
                            cudaStream_t stream) {
  if (capture && capture->stream == stream) {
    capture->graph.copies.emplace_back([=] { std::memcpy(to, from, bytes); });
  } else {
    note("copy stream=", number(stream));
    std::memcpy(to, from, bytes);
  }
  return cudaSuccess;
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
  if (capture && capture->stream == stream) {
    capture->is_invalidated = true;
    return cudaErrorStreamCaptureUnsupported;
  }
  note("synchronize stream=", number(stream));
  return cudaSuccess;
}

cudaError_t cudaDeviceSynchronize() {
  note("synchronize device");
  return cudaSuccess;
}

cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t /*event*/, unsigned /*flags*/) {
  note("wait stream=", number(stream));
  return cudaSuccess;
}

cudaError_t cudaStreamIsCapturing(cudaStream_t stream, cudaStreamCaptureStatus* status) {
  *status = status_of(stream);
  return cudaSuccess;
}

cudaError_t cudaStreamBeginCapture(cudaStream_t stream, cudaStreamCaptureMode /*mode*/) {
  static unsigned long long count = 0;
  if (capture) {
    return cudaErrorIllegalState;
  }
  note("capture stream=", number(stream));
  capture = {stream, ++count};
  return cudaSuccess;
}

cudaError_t cudaStreamGetCaptureInfo(cudaStream_t stream, cudaStreamCaptureStatus* status,
                                     unsigned long long* id, cudaGraph_t* /*graph*/,
                                     const cudaGraphNode_t** /*nodes*/,
                                     const cudaGraphEdgeData** /*edges*/, size_t* /*count*/) {
  *status = status_of(stream);
  if (capture && id) {
    *id = capture->id;
  }
  return cudaSuccess;
}

cudaError_t cudaStreamEndCapture(cudaStream_t /*stream*/, cudaGraph_t* graph) {
  const Capture ended = std::exchange(capture, std::nullopt).value();
  *graph = ended.is_invalidated ? nullptr : new CUgraph_st(ended.graph);
  return *graph ? cudaSuccess : cudaErrorStreamCaptureInvalidated;
}

cudaError_t cudaGraphGetNodes(cudaGraph_t graph, cudaGraphNode_t* /*nodes*/, size_t* count) {
  *count = graph->copies.size();
  return cudaSuccess;
}

cudaError_t cudaGraphInstantiateWithFlags(cudaGraphExec_t* executable, cudaGraph_t graph,
                                          unsigned long long /*flags*/) {
  *executable = new CUgraphExec_st{*graph};
  return cudaSuccess;
}

cudaError_t cudaGraphLaunch(cudaGraphExec_t executable, cudaStream_t stream) {
  note("replay stream=", number(stream));
  for (const auto& copy : executable->copies) {
    copy();
  }
  return cudaSuccess;
}

cudaError_t cudaGraphDestroy(cudaGraph_t graph) {
  delete graph;
  return cudaSuccess;
}

cudaError_t cudaGraphExecDestroy(cudaGraphExec_t executable) {
  delete executable;
  return cudaSuccess;
}

cudaError_t cudaDriverGetVersion(int* version) {
  *version = CUDART_VERSION;
  return cudaSuccess;
}

}  // extern "C"
