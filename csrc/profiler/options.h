#pragma once

#include <cstddef>
#include <string>

namespace fatwood::profiler {

enum class Mode {
  kCpu,   // The host's clock alone.
  kCuda,  // Also the time that the current stream spends in each op and span.
  kNvtx,  // Also an NVTX range for each op and span.
};

inline constexpr size_t kDefaultCapacity = size_t{1} << 18;
inline constexpr size_t kMaxCapacity = size_t{1} << 28;

struct Options {
  Mode mode = Mode::kCpu;
  size_t capacity = kDefaultCapacity;  // Events for each thread.
  bool ops = true;
  bool shapes = false;
  std::string dump_path;  // May hold {pid} and {rank}.
  int dump_signal = 0;
};

}  // namespace fatwood::profiler
