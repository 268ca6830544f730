#pragma once

#include <string>
#include <vector>

#include "csrc/files/atomic_file.h"
#include "csrc/profiler/snapshot.h"

namespace fatwood::profiler {

// Chrome's JSON if the name ends in .json, and otherwise Perfetto's format.
void write_trace(const Snapshot& snapshot, const std::string& path);

// Throws now what `write_trace` would throw later.
void check_trace_path(const std::string& path);

// Joins Perfetto traces that `write_trace` or this wrote.
void merge_perfetto(const std::vector<std::string>& inputs, const std::string& output);

// `salt` is random, and below 2^52 so that JSON's numbers can hold the ids that follow it.
void write_perfetto(const Snapshot& snapshot, uint64_t salt, files::AtomicFile& file);
void write_chrome(const Snapshot& snapshot, uint64_t salt, files::AtomicFile& file);

// Writers pass their text on in pieces of this size.
inline constexpr size_t kTraceChunk = 1 << 18;

}  // namespace fatwood::profiler
