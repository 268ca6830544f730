#pragma once

#include <string>
#include <vector>

#include "csrc/profiler/snapshot.h"

namespace fatwood::profiler {

struct Summary {
  // Keeps the first `limit` rows. With `group_by`, some of kSiteKeys, the rows are groups of nodes.
  Summary(const Snapshot& snapshot, size_t limit, const std::vector<std::string>& group_by = {});

  // In aligned columns.
  std::string text() const;

  std::vector<std::vector<std::string>> cells;  // The headings come first.
  size_t text_columns;                          // The others hold numbers.
  std::vector<std::string> notes;
};

}  // namespace fatwood::profiler
