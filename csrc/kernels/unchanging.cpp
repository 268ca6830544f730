#include "csrc/kernels/unchanging.h"

#include <sys/mman.h>
#include <unistd.h>

#include <mutex>

namespace fatwood::kernels {
namespace {

struct Keeper final : Memory::Derived {
  std::shared_ptr<std::atomic<int64_t>> budget;
  Tensor prepared;
  Sizes key;
  std::mutex mutex;
  std::atomic<bool> is_settled = false;
};

// So that the process does not hold the weights twice.
void drop_pages(const Memory& memory) {
  const uintptr_t page = sysconf(_SC_PAGESIZE), start = reinterpret_cast<uintptr_t>(memory.data());
  const uintptr_t begin = (start + page - 1) / page * page;
  const uintptr_t end = (start + memory.bytes()) / page * page;
  if (begin < end) {
    madvise(reinterpret_cast<void*>(begin), end - begin, MADV_DONTNEED);
  }
}

}  // namespace

void mark_unchanging(std::span<const Tensor> tensors, int64_t budget) {
  const auto shared = std::make_shared<std::atomic<int64_t>>(budget);
  for (const Tensor& tensor : tensors) {
    if (tensor.is_plain() && tensor.dim() >= 2) {
      auto keeper = std::make_unique<Keeper>();
      keeper->budget = shared;
      Memory::Derived* none = nullptr;
      if (tensor.memory()->derived.compare_exchange_strong(none, keeper.get())) {
        keeper.release();
      }
    }
  }
}

const float* prepared_copy(const Tensor& tensor, Ints key, int64_t count,
                           const std::function<void(float*)>& prepare) {
  auto* const keeper = static_cast<Keeper*>(tensor.memory()->derived.load());
  if (!keeper) {
    return nullptr;
  }
  if (!keeper->is_settled.load(std::memory_order_acquire)) {
    const std::lock_guard lock(keeper->mutex);
    const int64_t bytes = count * sizeof(float);
    if (!keeper->is_settled && *keeper->budget >= bytes) {
      *keeper->budget -= bytes;
      keeper->prepared = empty({count});
      prepare(keeper->prepared.mutable_data<float>());
      keeper->key = Sizes(key);
      if (tensor.memory()->source) {
        drop_pages(*tensor.memory());
      }
    }
    keeper->is_settled = true;
  }
  return keeper->key == key ? keeper->prepared.data<float>() : nullptr;
}

}  // namespace fatwood::kernels
