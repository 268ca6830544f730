#include "csrc/kernels/unchanging.h"

#include <mutex>
#include <utility>

#include "csrc/base/host.h"
#include "csrc/system/pages.h"

namespace fatwood::kernels {
namespace {

// The memory for one program's copies. Those of a large program lie side by side, so that they fill
// huge pages: a product that streams its weights otherwise waits for the translation of each page.
class Room {
 public:
  Room(int64_t budget, int64_t expected) : budget_(budget), is_large_(expected >= 4 * kHugePage) {}

  // Undefined if they would pass the budget.
  Tensor take(int64_t count) {
    const std::lock_guard lock(mutex_);
    const int64_t bytes = (count * sizeof(float) + kAlignment - 1) / kAlignment * kAlignment;
    if (bytes > budget_) {
      return {};
    }
    budget_ -= bytes;
    if (!is_large_ || bytes > kSlab / 2) {
      return empty({count});
    }
    if (!slab_ || used_ + bytes > kSlab) {
      slab_ = host().allocate(kSlab), used_ = 0;  // Pages that are never used cost nothing.
    }
    return {slab_, Type::kFloat32, {count}, {}, std::exchange(used_, used_ + bytes) / 4};
  }

 private:
  static constexpr int64_t kAlignment = Host::kAlignment, kHugePage = 2 << 20, kSlab = 64 << 20;

  std::mutex mutex_;
  int64_t budget_, used_ = 0;
  bool is_large_;
  std::shared_ptr<Memory> slab_;
};

struct Keeper final : Memory::Derived {
  std::shared_ptr<Room> room;
  Tensor prepared;
  Sizes key;
  std::mutex mutex;
  std::atomic<bool> is_settled = false;
};

}  // namespace

void mark_unchanging(std::span<const Tensor> tensors, int64_t budget) {
  int64_t expected = 0;
  for (const Tensor& tensor : tensors) {
    expected += tensor.nbytes();
  }
  const auto room = std::make_shared<Room>(budget, expected);
  for (const Tensor& tensor : tensors) {
    if (tensor.is_plain() && tensor.dim() >= 2) {
      auto keeper = std::make_unique<Keeper>();
      keeper->room = room;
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
    if (!keeper->is_settled && (keeper->prepared = keeper->room->take(count)).defined()) {
      prepare(keeper->prepared.mutable_data<float>());
      keeper->key = Sizes(key);
      if (tensor.memory()->source) {  // So that the process does not hold the weights twice.
        system::drop_file_pages(tensor.memory()->data(), tensor.memory()->bytes());
      }
    }
    keeper->is_settled = true;
  }
  return keeper->key == key ? keeper->prepared.data<float>() : nullptr;
}

}  // namespace fatwood::kernels
