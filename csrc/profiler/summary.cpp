#include "csrc/profiler/summary.h"

#include <algorithm>
#include <cstdio>

#include "csrc/files/text.h"

namespace fatwood::profiler {
namespace {

constexpr size_t kNameColumns = 72;

// Three digits and a unit.
std::string duration(int64_t ns) {
  constexpr const char* kUnits[] = {"ns", "us", "ms", "s "};
  auto value = static_cast<double>(ns);
  int unit = 0;
  for (; value >= 999.5 && unit < 3; ++unit) {
    value /= 1000;
  }
  const int decimals = unit == 0 || value >= 99.95 ? 0 : value >= 9.995 ? 1 : 2;
  char text[32];
  std::snprintf(text, sizeof text, "%.*f %s", decimals, value, kUnits[unit]);
  return text;
}

}  // namespace

Summary::Summary(const Snapshot& snapshot, size_t limit) : notes(snapshot.losses) {
  const auto& rows = snapshot.rows;
  const bool timed =
      std::any_of(rows.begin(), rows.end(), [](const Row& row) { return row.device_ns; });
  cells.push_back({"name", "calls", "total", "self", "p50", "p90", "p99", "max"});
  if (timed) {
    cells.back().push_back("device");
  }
  for (size_t i = 0; i < std::min(limit, rows.size()); ++i) {
    const Row& row = rows[i];
    cells.push_back({files::printable(snapshot.names[row.name], kNameColumns),
                     std::to_string(row.calls), duration(row.total_ns), duration(row.self_ns),
                     duration(row.p50_ns), duration(row.p90_ns), duration(row.p99_ns),
                     duration(row.max_ns)});
    if (timed) {
      cells.back().push_back(row.device_ns ? duration(*row.device_ns) : "-");
    }
  }
  if (limit < rows.size()) {
    notes.insert(notes.begin(), std::to_string(rows.size() - limit) + " more rows are not shown.");
  }
}

std::string Summary::text() const {
  std::vector<size_t> widths(cells[0].size());
  for (const auto& row : cells) {
    for (size_t i = 0; i < row.size(); ++i) {
      widths[i] = std::max(widths[i], files::terminal_width(row[i]));
    }
  }
  std::string result;
  for (const auto& row : cells) {
    for (size_t i = 0; i < row.size(); ++i) {
      const std::string padding(widths[i] - files::terminal_width(row[i]), ' ');
      result += i == 0 ? row[i] + padding : "  " + padding + row[i];
    }
    result.erase(result.find_last_not_of(' ') + 1);
    result += '\n';
  }
  for (const std::string& note : notes) {
    result += note + '\n';
  }
  result.pop_back();
  return result;
}

}  // namespace fatwood::profiler
