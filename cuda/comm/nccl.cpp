#include "csrc/comm/nccl.h"

#include <ATen/core/Tensor.h>
#include <c10/core/GradMode.h>
#include <c10/cuda/CUDAGuard.h>
#include <c10/cuda/CUDAStream.h>
#include <nccl.h>

#include <cstring>
#include <map>
#include <mutex>

#include "csrc/comm/transport.h"

namespace fatwood::comm {
namespace {

void check(ncclResult_t result, const char* call) {
  TORCH_CHECK(result == ncclSuccess, call, " failed: ", ncclGetErrorString(result),
              ". Set NCCL_DEBUG=WARN for the cause.");
}

std::optional<ncclDataType_t> type_of(const at::Tensor& tensor) {
  switch (tensor.scalar_type()) {
    case at::kDouble:
      return ncclFloat64;
    case at::kFloat:
      return ncclFloat32;
    case at::kHalf:
      return ncclFloat16;
    case at::kBFloat16:
      return ncclBfloat16;
    case at::kLong:
      return ncclInt64;
    case at::kInt:
      return ncclInt32;
    case at::kChar:
      return ncclInt8;
    case at::kByte:
      return ncclUint8;
    default:
      return std::nullopt;
  }
}

ncclRedOp_t operation_of(Reduction reduction) {
  switch (reduction) {
    case Reduction::kSum:
      return ncclSum;
    case Reduction::kProduct:
      return ncclProd;
    case Reduction::kMin:
      return ncclMin;
    case Reduction::kMax:
      return ncclMax;
    case Reduction::kMean:
      return ncclAvg;
  }
  TORCH_INTERNAL_ASSERT(false, "unknown reduction");
}

// NCCL orders its work with the stream, so a transfer has nothing left to wait for.
class Communicator final : public Transport {
 public:
  Communicator(ncclComm_t handle, c10::Device device) : handle_(handle), device_(device) {}
  Communicator(const Communicator&) = delete;
  Communicator& operator=(const Communicator&) = delete;

  ~Communicator() override {
    if (const ncclResult_t result = ncclCommDestroy(handle_); result != ncclSuccess) {
      TORCH_WARN("ncclCommDestroy failed: ", ncclGetErrorString(result));
    }
  }

  Transfer start(const Call& call) const override {
    const at::Tensor& tensor = call.from.defined() ? call.from : call.to;
    check_usable(tensor, call.kind != Call::kBroadcast);
    const c10::cuda::CUDAGuard guard(device_);
    const cudaStream_t stream = c10::cuda::getCurrentCUDAStream(device_.index());
    void *const from = tensor.data_ptr(), *const to =
                                              call.to.defined() ? call.to.data_ptr() : nullptr;
    const ncclRedOp_t operation = operation_of(call.reduction);
    const int root = static_cast<int>(call.peer);
    const std::lock_guard lock(mutex_);
    if (call.kind == Call::kBroadcast) {
      check(ncclBroadcast(from, to, tensor.nbytes(), ncclUint8, root, handle_, stream),
            "ncclBroadcast");
    } else if (call.kind == Call::kReduce) {
      check(
          ncclReduce(from, to, tensor.numel(), *type_of(tensor), operation, root, handle_, stream),
          "ncclReduce");
    } else {
      TORCH_INTERNAL_ASSERT(call.kind == Call::kAllReduce, "only a process group makes this call");
      tensor.unsafeGetTensorImpl()->bump_version();
      check(ncclAllReduce(from, to, tensor.numel(), *type_of(tensor), operation, handle_, stream),
            "ncclAllReduce");
    }
    return {};
  }

 private:
  void check_usable(const at::Tensor& tensor, bool reduces) const {
    TORCH_CHECK_VALUE(tensor.device() == device_, "The tensor is on ", tensor.device(),
                      ", and the communicator on ", device_, ". Move the tensor there.");
    // Ranks have to agree on the order of the elements in memory.
    TORCH_CHECK_VALUE(tensor.layout() == at::kStrided && tensor.is_contiguous() && !tensor.is_neg(),
                      "The tensor is not contiguous. Reduce a contiguous copy.");
    TORCH_CHECK(!(c10::GradMode::is_enabled() && tensor.requires_grad()),
                "The tensor requires a gradient. Reduce it under torch.no_grad().");
    TORCH_CHECK_TYPE(!reduces || type_of(tensor), "NCCL cannot reduce ", tensor.scalar_type(),
                     ". Convert the tensor first.");
  }

  ncclComm_t handle_;
  c10::Device device_;
  mutable std::mutex mutex_;  // A communicator is for one thread at a time.
};

c10::Device gpu(int index) { return {c10::kCUDA, static_cast<c10::DeviceIndex>(index)}; }

// They are never destroyed: at exit, CUDA may have shut down before them.
std::vector<const Communicator*> connect_all(const std::vector<int>& devices) {
  std::vector<ncclComm_t> handles(devices.size());
  check(ncclCommInitAll(handles.data(), std::ssize(handles), devices.data()), "ncclCommInitAll");
  std::vector<const Communicator*> ends;
  for (size_t i = 0; i < devices.size(); ++i) {
    ends.push_back(new Communicator(handles[i], gpu(devices[i])));
  }
  return ends;
}

class Library final : public Nccl {
 public:
  std::string unique_id() const override {
    ncclUniqueId id;
    check(ncclGetUniqueId(&id), "ncclGetUniqueId");
    return {id.internal, sizeof id.internal};
  }

  std::unique_ptr<Transport> connect(const std::string& bytes, int rank, int world_size,
                                     int device) const override {
    ncclUniqueId id;
    TORCH_CHECK_VALUE(bytes.size() == sizeof id.internal, "The id has ", bytes.size(),
                      " bytes. Pass the ", sizeof id.internal, " that unique_id() returned.");
    TORCH_CHECK_VALUE(rank >= 0 && rank < world_size, "The rank is ", rank,
                      ", and must be at least 0 and below the world size, ", world_size, ".");
    const int devices = c10::cuda::device_count();
    TORCH_CHECK_VALUE(device >= 0 && device < devices, "There is no cuda:", device,
                      ". This process sees ", devices, " GPU(s).");
    std::memcpy(id.internal, bytes.data(), bytes.size());
    const c10::cuda::CUDAGuard guard(gpu(device));
    ncclComm_t handle = nullptr;
    check(ncclCommInitRank(&handle, world_size, id, rank), "ncclCommInitRank");
    return std::make_unique<Communicator>(handle, gpu(device));
  }

  void run_together(const std::vector<Call>& calls) const override {
    static std::mutex mutex;
    static std::map<std::vector<int>, std::vector<const Communicator*>> known;
    const std::lock_guard lock(mutex);
    std::vector<int> devices;
    for (const Call& call : calls) {
      devices.push_back((call.from.defined() ? call.from : call.to).get_device());
    }
    const c10::cuda::CUDAGuard guard(gpu(devices.at(0)));
    if (!known.contains(devices)) {
      known.emplace(devices, connect_all(devices));
    }
    check(ncclGroupStart(), "ncclGroupStart");
    try {
      for (size_t i = 0; i < calls.size(); ++i) {
        known[devices][i]->start(calls[i]).wait();
      }
    } catch (...) {
      ncclGroupEnd();  // Or the group stays open.
      throw;
    }
    check(ncclGroupEnd(), "ncclGroupEnd");
  }

  bool reduces(const at::Tensor& tensor) const override { return type_of(tensor).has_value(); }
};

[[maybe_unused]] const bool registered = (register_nccl(new Library), true);

}  // namespace
}  // namespace fatwood::comm
