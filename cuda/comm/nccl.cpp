#include <ATen/core/Tensor.h>
#include <c10/core/GradMode.h>
#include <c10/cuda/CUDAGuard.h>
#include <c10/cuda/CUDAStream.h>
#include <c10/util/FunctionRef.h>
#include <nccl.h>

#include <cstring>
#include <map>
#include <mutex>

#include "csrc/comm/communicator.h"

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

class NcclCommunicator final : public Communicator {
 public:
  NcclCommunicator(const ncclUniqueId& id, int rank, int world_size, c10::Device device)
      : device_(device) {
    const c10::cuda::CUDAGuard guard(device_);
    check(ncclCommInitRank(&handle_, world_size, id, rank), "ncclCommInitRank");
  }
  NcclCommunicator(const NcclCommunicator&) = delete;
  NcclCommunicator& operator=(const NcclCommunicator&) = delete;

  ~NcclCommunicator() override {
    if (const ncclResult_t result = ncclCommDestroy(handle_); result != ncclSuccess) {
      TORCH_WARN("ncclCommDestroy failed: ", ncclGetErrorString(result));
    }
  }

  void all_reduce(const at::Tensor& tensor, Reduction reduction) override {
    TORCH_CHECK_VALUE(tensor.device() == device_, "all_reduce: the tensor is on ", tensor.device(),
                      ", and the communicator on ", device_, ". Move the tensor there.");
    // Ranks have to agree on the order of the elements in memory.
    TORCH_CHECK_VALUE(tensor.layout() == at::kStrided && tensor.is_contiguous() && !tensor.is_neg(),
                      "all_reduce: the tensor is not contiguous. Reduce a contiguous copy.");
    TORCH_CHECK(!(c10::GradMode::is_enabled() && tensor.requires_grad()),
                "all_reduce: the tensor requires a gradient. Call it under torch.no_grad().");
    const std::optional<ncclDataType_t> type = type_of(tensor);
    TORCH_CHECK_TYPE(type, "all_reduce: NCCL cannot reduce ", tensor.scalar_type(),
                     ". Convert the tensor first.");
    const c10::cuda::CUDAGuard guard(device_);
    tensor.unsafeGetTensorImpl()->bump_version();
    const std::lock_guard lock(mutex_);
    check(ncclAllReduce(tensor.data_ptr(), tensor.data_ptr(), tensor.numel(), *type,
                        operation_of(reduction), handle_,
                        c10::cuda::getCurrentCUDAStream(device_.index())),
          "ncclAllReduce");
  }

 private:
  c10::Device device_;
  std::mutex mutex_;  // A communicator is for one thread at a time.
  ncclComm_t handle_ = nullptr;
};

using Launch = c10::function_ref<ncclResult_t(const at::Tensor&, ncclComm_t, cudaStream_t)>;

// Calls `launch` for each tensor, with its GPU's communicator and stream, as one NCCL group.
void on_each_gpu(const std::vector<at::Tensor>& tensors, const char* name, Launch launch) {
  // The communicators are never destroyed: at exit, CUDA may have shut down before them.
  static std::mutex mutex;
  static std::map<std::vector<int>, std::vector<ncclComm_t>> known;
  const std::lock_guard lock(mutex);
  std::vector<int> devices;
  for (const at::Tensor& tensor : tensors) {
    devices.push_back(tensor.get_device());
  }
  const c10::cuda::CUDAGuard guard(tensors[0].device());
  if (!known.contains(devices)) {
    std::vector<ncclComm_t> made(devices.size());
    check(ncclCommInitAll(made.data(), std::ssize(made), devices.data()), "ncclCommInitAll");
    known[devices] = made;
  }
  check(ncclGroupStart(), "ncclGroupStart");
  ncclResult_t result = ncclSuccess;
  for (size_t i = 0; i < tensors.size() && result == ncclSuccess; ++i) {
    result = launch(tensors[i], known[devices][i], c10::cuda::getCurrentCUDAStream(devices[i]));
  }
  const ncclResult_t ending = ncclGroupEnd();  // Also after a failure, or the group stays open.
  check(result, name);
  check(ending, name);
}

class NcclBackend final : public Backend {
 public:
  bool has_nccl() const override { return true; }

  std::string unique_id() const override {
    ncclUniqueId id;
    check(ncclGetUniqueId(&id), "ncclGetUniqueId");
    return {id.internal, sizeof id.internal};
  }

  std::unique_ptr<Communicator> connect(const std::string& bytes, int rank, int world_size,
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
    return std::make_unique<NcclCommunicator>(
        id, rank, world_size, c10::Device(c10::kCUDA, static_cast<c10::DeviceIndex>(device)));
  }

  void broadcast(const std::vector<at::Tensor>& tensors) const override {
    on_each_gpu(tensors, "ncclBroadcast",
                [](const at::Tensor& tensor, ncclComm_t handle, cudaStream_t stream) {
                  return ncclBroadcast(tensor.data_ptr(), tensor.data_ptr(), tensor.nbytes(),
                                       ncclUint8, 0, handle, stream);
                });
  }

  void reduce(const std::vector<at::Tensor>& tensors, const at::Tensor& sum) const override {
    const int root =
        std::ranges::find(tensors, sum.device(), &at::Tensor::device) - tensors.begin();
    on_each_gpu(tensors, "ncclReduce",
                [&](const at::Tensor& tensor, ncclComm_t handle, cudaStream_t stream) {
                  void* const to = tensor.device() == sum.device() ? sum.data_ptr() : nullptr;
                  return ncclReduce(tensor.data_ptr(), to, tensor.numel(), type_of(tensor).value(),
                                    ncclSum, root, handle, stream);
                });
  }

  bool sums(const at::Tensor& tensor) const override { return type_of(tensor).has_value(); }
};

[[maybe_unused]] const bool registered = (register_backend(new NcclBackend), true);

}  // namespace
}  // namespace fatwood::comm
