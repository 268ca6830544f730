#pragma once

#include <algorithm>
#include <array>
#include <atomic>
#include <bit>
#include <cstdint>
#include <vector>

#include "csrc/profiler/pages.h"

namespace fatwood::profiler {

// The latest items of one writer, which never waits. A reader copies them, and then drops those
// that the writer may have reached meanwhile.
template <typename Item>
class Ring {
 public:
  struct Copy {
    uint64_t first;  // How many came before `items`.
    std::vector<Item> items;
  };

  explicit Ring(size_t capacity)
      : capacity_(capacity), words_(capacity * kWords, /*filled_in_order=*/true) {}

  uint64_t pushed() const { return finished_.load(std::memory_order_acquire); }

  // Calls `alongside` where `is_at` covers it.
  template <typename Function>
  void push(const Item& item, Function alongside) {
    const uint64_t count = finished_.load(std::memory_order_relaxed) + 1;
    begun_.store(count, std::memory_order_relaxed);
    const auto words = std::bit_cast<Words>(item);
    std::atomic<uint64_t>* const place = &words_[next_ * kWords];
    for (size_t i = 0; i < kWords; ++i) {
      place[i].store(words[i], std::memory_order_release);
    }
    next_ = next_ + 1 == capacity_ ? 0 : next_ + 1;
    alongside();
    finished_.store(count, std::memory_order_release);
  }

  void push(const Item& item) {
    push(item, [] {});
  }

  // Whether no push has begun since `pushed` returned `count`.
  bool is_at(uint64_t count) const { return begun_.load(std::memory_order_acquire) == count; }

  Copy copy() const {
    const uint64_t end = pushed();
    Copy result{end - std::min<uint64_t>(end, capacity_), {}};
    result.items.resize(end - result.first);
    // Newest first, so that a writer that is quicker than this loop still leaves the recent ones.
    size_t place = end % (capacity_ ? capacity_ : 1), valid = 0;
    for (uint64_t position = end; position > result.first; --position, ++valid) {
      place = (place ? place : capacity_) - 1;
      Words words;
      for (size_t i = 0; i < kWords; ++i) {
        words[i] = words_[place * kWords + i].load(std::memory_order_acquire);
      }
      if (begun_.load(std::memory_order_relaxed) >= position + capacity_) {
        break;
      }
      result.items[position - 1 - result.first] = std::bit_cast<Item>(words);
    }
    result.items.erase(result.items.begin(), result.items.end() - valid);
    result.first = end - valid;
    return result;
  }

  void discard() { words_.discard(); }

 private:
  static constexpr size_t kWords = sizeof(Item) / sizeof(uint64_t);
  using Words = std::array<uint64_t, kWords>;

  const size_t capacity_;
  Pages<std::atomic<uint64_t>> words_;
  size_t next_ = 0;
  std::atomic<uint64_t> begun_{0}, finished_{0};
};

}  // namespace fatwood::profiler
