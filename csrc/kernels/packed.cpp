#include "csrc/kernels/packed.h"

#include <c10/core/CPUAllocator.h>

#include <atomic>
#include <mutex>

namespace fatwood::kernels {
namespace {

// The context of a marked tensor's memory, so that finding it needs no table.
struct Keeper {
  using View = std::tuple<const float*, int64_t, int64_t, int64_t, int64_t>;

  std::shared_ptr<std::atomic<int64_t>> budget;
  c10::DataPtr memory, packed;
  View view;
  std::mutex mutex;
  std::atomic<bool> is_settled = false;
};

void release(void* keeper) { delete static_cast<Keeper*>(keeper); }

Keeper* keeper_of(const at::Tensor& tensor) {
  return tensor.storage().data_ptr().cast_context<Keeper>(&release);
}

}  // namespace

void mark_unchanging(std::span<const at::Tensor> tensors, int64_t budget) {
  const auto shared = std::make_shared<std::atomic<int64_t>>(budget);
  for (const at::Tensor& tensor : tensors) {
    if (tensor.is_cpu() && tensor.dim() == 2 && !keeper_of(tensor)) {
      auto* const keeper = new Keeper;
      keeper->budget = shared;
      keeper->memory = tensor.storage().set_data_ptr(
          {tensor.storage().mutable_data(), keeper, &release, c10::kCPU});
    }
  }
}

const float* packed_copy(const at::Tensor& tensor, const Product& p) {
  Keeper* const keeper = keeper_of(tensor);
  if (!keeper) {
    return nullptr;
  }
  const Keeper::View view{p.b.data, p.b.row_stride, p.b.column_stride, p.k, p.n};
  if (!keeper->is_settled.load(std::memory_order_acquire)) {
    const std::lock_guard lock(keeper->mutex);
    const int64_t bytes = packed_width(p.n) * p.k * sizeof(float);
    if (!keeper->is_settled && *keeper->budget >= bytes) {
      *keeper->budget -= bytes;
      keeper->packed = c10::GetCPUAllocator()->allocate(bytes);
      pack(p, static_cast<float*>(keeper->packed.get()));
      keeper->view = view;
    }
    keeper->is_settled = true;
  }
  return keeper->view == view ? static_cast<const float*>(keeper->packed.get()) : nullptr;
}

}  // namespace fatwood::kernels
