#pragma once

#include <string>
#include <vector>

#include "csrc/profiler/snapshot.h"

namespace fatwood::profiler {

struct Summary {
  // Keeps the first `limit` rows.
  Summary(const Snapshot& snapshot, size_t limit);

  // In aligned columns.
  std::string text() const;

  std::vector<std::vector<std::string>> cells;  // The headings come first.
  std::vector<std::string> notes;
};

}  // namespace fatwood::profiler
