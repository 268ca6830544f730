#include "csrc/profiler/clock.h"

#include <algorithm>
#include <chrono>
#include <fstream>
#include <string>

namespace fatwood::profiler {
namespace {

template <typename Clock>
int64_t read() {
  return std::chrono::nanoseconds(Clock::now().time_since_epoch()).count();
}

}  // namespace

const bool ticks_are_cycles = [] {
  std::string source;
#ifdef __linux__
  std::ifstream("/sys/devices/system/clocksource/clocksource0/current_clocksource") >> source;
#endif
  return source == "tsc";
}();

int64_t monotonic_ns() { return read<std::chrono::steady_clock>(); }

Moment Moment::now() {
  // The quickest of a few readings, since the thread may be interrupted in any one.
  Moment best{};
  uint64_t quickest = UINT64_MAX;
  for (int attempt = 0; attempt < 5; ++attempt) {
    const uint64_t before = profiler::ticks();
    const int64_t monotonic = read<std::chrono::steady_clock>(),
                  wall = read<std::chrono::system_clock>();
    const uint64_t took = profiler::ticks() - before;
    if (took < quickest) {
      quickest = took;
      best = {before + took / 2, monotonic, wall};
    }
  }
  return best;
}

Timebase::Timebase(const Moment& first, const Moment& last)
    : last_(last),
      ns_per_tick_(static_cast<double>(last.monotonic_ns - first.monotonic_ns) /
                   static_cast<double>(std::max<uint64_t>(last.ticks - first.ticks, 1))) {}

}  // namespace fatwood::profiler
