// What is known of all the calls of one name, however many of them the rings still hold.
#pragma once

#include <algorithm>
#include <array>
#include <atomic>
#include <bit>
#include <cstdint>

namespace fatwood::profiler {

// Durations are counted in eight buckets for each doubling, up to 2^48 ticks.
inline constexpr size_t kBuckets = 368;

inline size_t bucket_of(uint64_t ticks) {
  const int shift = std::bit_width(ticks | 8) - 4;
  return std::min<size_t>(8 * shift + (ticks >> shift), kBuckets - 1);
}

// One thread's share, which others may read while it writes. All zeros is empty.
class LiveTotals {
 public:
  void add(uint64_t duration, uint64_t self) {
    set(total_, get(total_) + duration);
    set(self_, get(self_) + self);
    set(longest_, std::max(get(longest_), duration));
    set(not_shortest_, std::max(get(not_shortest_), ~duration));
    Counter& bucket = buckets_[bucket_of(duration)];
    set(bucket, get(bucket) + 1);
    set(calls_, get(calls_) + 1);
  }

 private:
  friend struct Totals;
  using Counter = std::atomic<uint64_t>;

  static uint64_t get(const Counter& counter) { return counter.load(std::memory_order_relaxed); }
  static void set(Counter& counter, uint64_t to) { counter.store(to, std::memory_order_release); }

  Counter calls_, total_, self_, longest_, not_shortest_;
  Counter buckets_[kBuckets];
};

// The sum of all threads' shares, in ticks.
struct Totals {
  static bool is_empty(const LiveTotals& share) { return share.calls_.load() == 0; }

  void add(const LiveTotals& share);
  void add(const Totals& other);

  // The duration that `fraction` of the calls did not exceed, within a sixteenth.
  double percentile(double fraction) const;

  uint64_t calls = 0, total = 0, self = 0, longest = 0, shortest = UINT64_MAX;
  std::array<uint64_t, kBuckets> buckets{};
};

}  // namespace fatwood::profiler
