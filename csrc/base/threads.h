// Splits work between the host's threads.
#pragma once

#include "csrc/base/host.h"

namespace fatwood {

inline int64_t thread_count() { return host().thread_count(); }

// Whether the calling thread is running a part of a parallel_for. A nested one is not split again.
inline bool in_parallel_region() { return host().in_parallel_region(); }

// While it lives, the calling thread runs only the core's kernels, so the host may keep its threads
// waiting for them. With `holds` false, they are free for the host's own work again.
class ThreadHold {
 public:
  explicit ThreadHold(bool holds) : held_before_(host().hold_threads(holds)) {}
  ThreadHold(const ThreadHold&) = delete;
  ~ThreadHold() { host().hold_threads(held_before_); }

 private:
  bool held_before_;
};

// Calls `body(first, last)` for ranges that cover [begin, end): at most one for each thread, of
// about equal sizes, and of at least about `grain` items. It rethrows what one of them throws.
template <typename Body>
void parallel_for(int64_t begin, int64_t end, int64_t grain, const Body& body) {
  const RangeWork work(&body);  // Also for one range, so that the body is compiled once.
  if (end - begin > grain) {
    host().parallel_for(begin, end, grain, work);
  } else if (begin < end) {
    work(begin, end);
  }
}

// Calls `body(item)` for each item below `count`, in tasks of `grain` items. A thread that has done
// its own tasks takes the others', so one on a slow or a shared core holds up little.
template <typename Body>
void share(int64_t count, int64_t grain, const Body& body) {
  const auto tasks = [&](int64_t begin, int64_t end) {
    for (int64_t item = begin * grain; item < std::min(end * grain, count); ++item) {
      body(item);
    }
  };
  host().share((count + grain - 1) / grain, RangeWork(&tasks));
}

template <typename Body>
void share(int64_t count, const Body& body) {
  share(count, 1, body);
}

// How many items of that cost, in simple operations, are worth another thread.
inline int64_t grain(int64_t cost) {
  return std::max<int64_t>(1, 65536 / std::max<int64_t>(cost, 1));
}

}  // namespace fatwood
