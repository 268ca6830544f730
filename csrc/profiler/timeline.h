// Arranges a snapshot's events as trace viewers need them.
#pragma once

#include <string>
#include <vector>

#include "csrc/profiler/snapshot.h"

namespace fatwood::profiler {

struct Slice {
  int64_t start_ns, end_ns;
  const Event* event;
  uint64_t flow;  // Joins a forward op and its backward op, or is zero.
};

// Slices that nest, in the order that they begin.
struct Track {
  std::string name;
  int64_t thread;  // Zero for a stream, and for spans that overlap others of their thread.
  std::vector<Slice> slices;
};

// `salt` keeps the flows of different traces apart.
std::vector<Track> arrange(const Snapshot& snapshot, uint64_t salt);

}  // namespace fatwood::profiler
