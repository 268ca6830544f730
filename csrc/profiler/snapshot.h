// A copy of what a session holds, in nanoseconds. Summaries and traces are made from it.
#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "csrc/profiler/names.h"

namespace fatwood::profiler {

enum class Kind : uint8_t { kOp, kBackward, kSpan, kMark, kDevice };

inline constexpr const char* kKindNames[] = {"op", "backward", "span", "mark", "device"};

// What a backward op shares with its forward op: autograd's sequence number, and the thread that
// counted it. Zero is none.
struct Link {
  static constexpr int kSequenceBits = 44;

  static Link of(uint64_t thread, int64_t sequence) {
    return {sequence < 0 ? 0 : thread << kSequenceBits | (sequence + 1)};
  }
  int64_t sequence() const { return static_cast<int64_t>(bits % (1ULL << kSequenceBits)) - 1; }
  explicit operator bool() const { return bits != 0; }

  uint64_t bits = 0;
};

struct Event {
  int64_t start_ns, end_ns;  // Since 1970.
  int64_t thread;            // The system's id, or for kDevice the stream's.
  Link link;
  int32_t shapes;  // An index, or -1.
  int16_t device;  // Or -1.
  NameId name;
  Kind kind;
  bool unfinished;  // It was open, and ends where the snapshot does.
  SiteId site = 0;  // A node's. Zero is none.
};

inline constexpr const char* kSiteKeys[] = {"op", "shapes", "module", "source"};

// The calls of a node with inputs of the same shapes, or of a group of such.
struct Site {
  enum Key : size_t { kOp, kShapes, kModule, kSource };
  using Labels = std::array<std::string, std::size(kSiteKeys)>;  // One that is unknown is empty.

  Labels labels;
  uint64_t calls = 0;
  int64_t total_ns = 0, self_ns = 0, max_ns = 0;
  std::optional<int64_t> device_ns = {};
};

struct Row {
  NameId name;
  uint64_t calls;
  int64_t total_ns, self_ns, p50_ns, p90_ns, p99_ns, max_ns;
  std::optional<int64_t> device_ns;
};

struct Snapshot {
  int pid = 0;
  std::string process_name;
  std::map<int64_t, std::string> thread_names;
  int64_t origin_ns = 0;  // When the session began.

  std::vector<std::string> names;   // UTF-8, by id.
  std::vector<std::string> shapes;  // JSON, with a list of sizes for each input.
  std::vector<Event> events;        // Of each thread, in the order that they ended.
  std::vector<Row> rows;            // The longest in total first.

  std::map<SiteId, Site> sites;

  uint64_t overwritten = 0;
  std::vector<std::string> losses;  // A sentence for each way in which this is incomplete.
};

}  // namespace fatwood::profiler
