#pragma once

#include <atomic>
#include <bit>
#include <cstdint>

#include "csrc/profiler/snapshot.h"

namespace fatwood::profiler {

// The spans that one thread is in, so that a snapshot of a process that hangs shows where. They may
// close in any order, and from any thread.
class OpenSpans {
 public:
  static constexpr int kMaxDepth = 256;
  static constexpr int kNoSlot = -1;

  struct Label {
    uint32_t generation;
    NameId name;
    Kind kind;
    bool has_range;  // In NVTX.
  };

  // Only the owner calls this and `unwind`.
  int open(uint64_t start, Label label) {
    if (depth_ == kMaxDepth) {
      return kNoSlot;
    }
    slots_[depth_].label.store(std::bit_cast<uint64_t>(label), std::memory_order_release);
    slots_[depth_].start.store(start, std::memory_order_release);
    return depth_++;
  }

  void close(int slot) { slots_[slot].start.store(0, std::memory_order_release); }

  // The owner may have ended meanwhile, and the slot be another span's.
  void close_from_afar(int slot, uint64_t start) {
    slots_[slot].start.compare_exchange_strong(start, 0);
  }

  // Forgets the innermost spans while they are closed, and returns how many of them had a range.
  int unwind() {
    int ranges = 0;
    while (depth_ > 0 && slots_[depth_ - 1].start.load(std::memory_order_relaxed) == 0) {
      ranges += label_of(slots_[--depth_]).has_range;
    }
    return ranges;
  }

  // For a thread that has ended.
  void clear() {
    while (depth_ > 0) {
      close(--depth_);
    }
  }

  template <typename Function>
  void for_each(Function function) const {
    for (const Slot& slot : slots_) {
      const uint64_t start = slot.start.load(std::memory_order_acquire);
      const Label label = label_of(slot);
      if (start != 0 && start == slot.start.load(std::memory_order_acquire)) {
        function(start, label);
      }
    }
  }

 private:
  struct Slot {
    std::atomic<uint64_t> start{0}, label{0};
  };

  static Label label_of(const Slot& slot) {
    return std::bit_cast<Label>(slot.label.load(std::memory_order_acquire));
  }

  int depth_ = 0;
  Slot slots_[kMaxDepth];
};

}  // namespace fatwood::profiler
