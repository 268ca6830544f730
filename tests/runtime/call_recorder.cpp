// Stands in for two GPUs. Loaded before torch, it takes the place of the CUDA, NCCL and NVTX calls
// that Fatwood makes, and writes each one down. "Device" memory is the host's, and a launch runs
// the kernel's body for every thread of the grid.
#include <ATen/core/Tensor.h>
#include <c10/cuda/CUDAStream.h>
#include <cuda_runtime_api.h>
#include <dlfcn.h>
#include <nccl.h>
#include <torch/library.h>

#define NVTX_NO_IMPL
#include <nvtx3/nvToolsExt.h>

#include <chrono>
#include <cstring>
#include <string>
#include <utility>

#include "csrc/comm/devices.h"
#include "cuda/training/adamw_kernel.h"
#include "tests/runtime/recorder.h"

namespace c10::cuda::_internal {
void setHasPrimaryContext(bool (*answer)(DeviceIndex));
}

struct CUevent_st {
  double happens_ms;
};

namespace {

using recorder::note;
using recorder::number;

std::string& log() {
  static std::string text;
  return text;
}

thread_local int current_device = 0;
double backlog_ms = 0;  // How far torch's streams are behind the host.
bool fail_next = false;

// The streams that tests name are below this, and those that Fatwood creates from it on.
constexpr uintptr_t kFirstOwnStream = 1 << 20;

bool should_fail() { return std::exchange(fail_next, false); }

ncclResult_t note_rooted(const char* name, const void* from, void* to, size_t count,
                         ncclDataType_t type, int root, ncclComm_t handle, cudaStream_t stream) {
  if (should_fail()) {
    return ncclSystemError;
  }
  note(name, " ", number(from), " ", number(to), " count=", count, " type=", int{type},
       " root=", root, " comm=", number(handle), " stream=", number(stream));
  return ncclSuccess;
}

double now_ms() {
  using namespace std::chrono;
  return duration<double, std::milli>(steady_clock::now().time_since_epoch()).count();
}

void mark(const char* name) { note("mark ", name); }

int push_range(const char* name) {
  note("push ", name);
  return 0;
}

int pop_range() {
  note("pop");
  return 0;
}

// A tensor that shares `tensor`'s memory and claims to be on a GPU.
at::Tensor as_cuda(const at::Tensor& tensor, int64_t index) {
  const c10::Device device(c10::kCUDA, static_cast<c10::DeviceIndex>(index));
  c10::Storage storage({}, tensor.nbytes(), c10::DataPtr(tensor.data_ptr(), device));
  auto result = at::detail::make_tensor<c10::TensorImpl>(
      std::move(storage), c10::DispatchKeySet(c10::DispatchKey::CUDA), tensor.dtype());
  result.unsafeGetTensorImpl()->set_sizes_and_strides(tensor.sizes(), tensor.strides());
  return result;
}

void use_stream(int64_t handle, int64_t index) {
  c10::cuda::setCurrentCUDAStream(c10::cuda::getStreamFromExternal(
      reinterpret_cast<cudaStream_t>(handle), static_cast<c10::DeviceIndex>(index)));
}

}  // namespace

void recorder::add_to_log(const std::string& line) { log() += line; }

TORCH_LIBRARY(recorder, m) {
  // torch would ask the driver.
  c10::cuda::_internal::setHasPrimaryContext([](c10::DeviceIndex) { return true; });
  m.def("as_cuda", &as_cuda);
  m.def("use_stream", &use_stream);
  m.def("use_device", [](int64_t index) { current_device = static_cast<int>(index); });
  m.def("set_backlog", [](double milliseconds) { backlog_ms = milliseconds; });
  m.def("take_log", [] { return std::exchange(log(), ""); });
  m.def("fail_next_call", [] { fail_next = true; });
  // `fatwood.comm` would first allocate, which needs a GPU.
  m.def("broadcast",
        [](std::vector<at::Tensor> tensors) { fatwood::comm::broadcast_among(tensors); });
  m.def("reduce", [](std::vector<at::Tensor> tensors, const at::Tensor& sum) {
    fatwood::comm::reduce_among(tensors, sum);
  });
}

extern "C" {

cudaError_t cudaGetDeviceCount(int* count) {
  *count = 2;
  return cudaSuccess;
}

cudaError_t cudaGetDevice(int* device) {
  *device = current_device;
  return cudaSuccess;
}

cudaError_t cudaSetDevice(int device) {
  current_device = device;
  return cudaSuccess;
}

cudaError_t cudaGetLastError() { return cudaSuccess; }

cudaError_t cudaDeviceGetStreamPriorityRange(int* least, int* greatest) {
  *least = 0;
  *greatest = -1;
  return cudaSuccess;
}

cudaError_t cudaStreamCreateWithFlags(cudaStream_t* stream, unsigned /*flags*/) {
  static uintptr_t count = 0;
  *stream = reinterpret_cast<cudaStream_t>(kFirstOwnStream + 64 * count++);
  return cudaSuccess;
}

cudaError_t cudaThreadExchangeStreamCaptureMode(cudaStreamCaptureMode* /*mode*/) {
  return cudaSuccess;
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned flags) {
  *event = new CUevent_st;
  note("create timing=", !(flags & cudaEventDisableTiming));
  return cudaSuccess;
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
  const bool is_own = number(stream) >= kFirstOwnStream;
  event->happens_ms = now_ms() + (is_own ? 0 : backlog_ms);
  if (!is_own) {
    note("record stream=", number(stream));
  }
  return cudaSuccess;
}

cudaError_t cudaEventRecordWithFlags(cudaEvent_t event, cudaStream_t stream, unsigned /*flags*/) {
  return cudaEventRecord(event, stream);
}

cudaError_t cudaEventQuery(cudaEvent_t event) {
  return should_fail()                  ? cudaErrorIllegalAddress
         : event->happens_ms > now_ms() ? cudaErrorNotReady
                                        : cudaSuccess;
}

cudaError_t cudaEventSynchronize(cudaEvent_t event) { return cudaEventQuery(event); }

cudaError_t cudaEventElapsedTime(float* milliseconds, cudaEvent_t start, cudaEvent_t end) {
  *milliseconds = static_cast<float>(end->happens_ms - start->happens_ms);
  return std::max(start->happens_ms, end->happens_ms) > now_ms() ? cudaErrorNotReady : cudaSuccess;
}

cudaError_t cudaEventDestroy(cudaEvent_t event) {
  delete event;
  return cudaSuccess;
}

cudaError_t cudaLaunchKernel(const void* /*kernel*/, dim3 grid, dim3 block, void** arguments,
                             size_t /*shared_bytes*/, cudaStream_t stream) {
  if (should_fail()) {
    return cudaErrorNoKernelImageForDevice;
  }
  note("launch blocks=", grid.x, " device=", current_device, " stream=", number(stream));
  const auto& launch = *static_cast<const fatwood::training::AdamWLaunch*>(arguments[0]);
  for (uint32_t b = 0; b < grid.x; ++b) {
    for (uint32_t t = 0; t < block.x; ++t) {
      fatwood::training::adamw_thread(launch, b, t);
    }
  }
  return cudaSuccess;
}

ncclResult_t ncclGetUniqueId(ncclUniqueId* id) {
  std::memset(id->internal, 0, sizeof id->internal);
  id->internal[sizeof id->internal - 1] = 42;
  return ncclSuccess;
}

ncclResult_t ncclCommInitRank(ncclComm_t* handle, int size, ncclUniqueId id, int rank) {
  note("init rank=", rank, " size=", size, " device=", current_device,
       " id=", int{id.internal[sizeof id.internal - 1]});
  *handle = reinterpret_cast<ncclComm_t>(77);
  return ncclSuccess;
}

ncclResult_t ncclAllReduce(const void* from, void* to, size_t count, ncclDataType_t type,
                           ncclRedOp_t op, ncclComm_t handle, cudaStream_t stream) {
  if (should_fail()) {
    return ncclSystemError;
  }
  note("all_reduce ", number(from), " ", number(to), " count=", count, " type=", int{type},
       " op=", int{op}, " comm=", number(handle), " stream=", number(stream));
  return ncclSuccess;
}

ncclResult_t ncclCommInitAll(ncclComm_t* handles, int count, const int* devices) {
  for (int rank = 0; rank < count; ++rank) {
    note("init rank=", rank, " device=", devices[rank]);
    handles[rank] = reinterpret_cast<ncclComm_t>(uintptr_t{100} + devices[rank]);
  }
  return ncclSuccess;
}

ncclResult_t ncclGroupStart() {
  note("group");
  return ncclSuccess;
}

ncclResult_t ncclGroupEnd() {
  note("end");
  return ncclSuccess;
}

ncclResult_t ncclBroadcast(const void* from, void* to, size_t count, ncclDataType_t type, int root,
                           ncclComm_t handle, cudaStream_t stream) {
  return note_rooted("broadcast", from, to, count, type, root, handle, stream);
}

ncclResult_t ncclReduce(const void* from, void* to, size_t count, ncclDataType_t type,
                        ncclRedOp_t op, int root, ncclComm_t handle, cudaStream_t stream) {
  return note_rooted(op == ncclSum ? "sum" : "reduce", from, to, count, type, root, handle, stream);
}

ncclResult_t ncclCommDestroy(ncclComm_t handle) {
  // NCCL waits here for the other ranks, which may be Python's threads.
  const auto holds_gil = reinterpret_cast<int (*)()>(dlsym(RTLD_DEFAULT, "PyGILState_Check"));
  note("close comm=", number(handle), " gil=", holds_gil());
  return ncclSuccess;
}

// NVTX calls this in the library that NVTX_INJECTION64_PATH names.
int InitializeInjectionNvtx2(NvtxGetExportTableFunc_t get_table) {
  const auto* callbacks =
      static_cast<const NvtxExportTableCallbacks*>(get_table(NVTX_ETID_CALLBACKS));
  NvtxFunctionTable table = nullptr;
  unsigned size = 0;
  callbacks->GetModuleFunctionTable(NVTX_CB_MODULE_CORE, &table, &size);
  *table[NVTX_CBID_CORE_MarkA] = reinterpret_cast<NvtxFunctionPointer>(&mark);
  *table[NVTX_CBID_CORE_RangePushA] = reinterpret_cast<NvtxFunctionPointer>(&push_range);
  *table[NVTX_CBID_CORE_RangePop] = reinterpret_cast<NvtxFunctionPointer>(&pop_range);
  return 1;
}

}  // extern "C"
