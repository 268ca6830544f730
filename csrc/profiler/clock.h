// Events are timed in ticks, which are cheap to read, and turned into nanoseconds by snapshots.
#pragma once

#include <cmath>
#include <cstdint>

namespace fatwood::profiler {

// Whether the kernel keeps time by the processor's counter, which is then steady on all cores.
extern const bool ticks_are_cycles;

int64_t monotonic_ns();

inline uint64_t ticks() {
#if defined(__x86_64__)
  if (ticks_are_cycles) {
    return __builtin_ia32_rdtsc();
  }
#endif
  return monotonic_ns();
}

// One instant on all three clocks.
struct Moment {
  static Moment now();

  uint64_t ticks;
  int64_t monotonic_ns;
  int64_t unix_ns;
};

// Converts the ticks between two moments. The wall clock is matched at the later one, so that the
// latest events of several machines line up as well as their clocks do.
class Timebase {
 public:
  Timebase(const Moment& first, const Moment& last);

  int64_t duration_ns(double ticks) const { return std::llround(ticks * ns_per_tick_); }

  int64_t unix_ns(uint64_t ticks) const {
    return last_.unix_ns + duration_ns(static_cast<int64_t>(ticks - last_.ticks));
  }

 private:
  Moment last_;
  double ns_per_tick_;
};

}  // namespace fatwood::profiler
