#include "csrc/profiler/summary.h"

#include <algorithm>
#include <cstdio>

#include "csrc/files/text.h"
#include "csrc/profiler/sites.h"

namespace fatwood::profiler {
namespace {

constexpr size_t kNameColumns = 72, kLabelColumns = 120;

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

using Cells = std::vector<std::string>;

// A line for each of the first `limit` rows, and the device's column if any row has that.
template <typename Rows, typename Describe>
void fill(Summary& summary, Cells headings, const Rows& rows, size_t limit, Describe describe) {
  const bool timed = std::ranges::any_of(rows, [](const auto& row) { return !!row.device_ns; });
  summary.cells.push_back(std::move(headings));
  if (timed) {
    summary.cells.back().push_back("device");
  }
  for (size_t i = 0; i < std::min(limit, rows.size()); ++i) {
    summary.cells.push_back(describe(rows[i]));
    if (timed) {
      summary.cells.back().push_back(rows[i].device_ns ? duration(*rows[i].device_ns) : "-");
    }
  }
  if (limit < rows.size()) {
    summary.notes.insert(summary.notes.begin(),
                         std::to_string(rows.size() - limit) + " more rows are not shown.");
  }
}

}  // namespace

Summary::Summary(const Snapshot& snapshot, size_t limit, const std::vector<std::string>& group_by)
    : text_columns(std::max<size_t>(group_by.size(), 1)), notes(snapshot.losses) {
  if (group_by.empty()) {
    fill(*this, {"name", "calls", "total", "self", "p50", "p90", "p99", "max"}, snapshot.rows,
         limit, [&](const Row& row) -> Cells {
           return {files::printable(snapshot.names[row.name], kNameColumns),
                   std::to_string(row.calls),
                   duration(row.total_ns),
                   duration(row.self_ns),
                   duration(row.p50_ns),
                   duration(row.p90_ns),
                   duration(row.p99_ns),
                   duration(row.max_ns)};
         });
    return;
  }
  const std::vector<size_t> keys = site_keys(group_by);
  Cells headings = group_by;
  headings.insert(headings.end(), {"calls", "total", "self", "mean", "max"});
  fill(*this, headings, group_sites(snapshot, keys), limit, [&](const Site& group) {
    Cells line;
    for (const size_t key : keys) {
      const std::string& label = group.labels[key];
      line.push_back(label.empty() ? "-" : files::printable(label, kLabelColumns));
    }
    line.insert(
        line.end(),
        {std::to_string(group.calls), duration(group.total_ns), duration(group.self_ns),
         duration(group.total_ns / std::max<uint64_t>(group.calls, 1)), duration(group.max_ns)});
    return line;
  });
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
      result += (i ? "  " : "") + (i < text_columns ? row[i] + padding : padding + row[i]);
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
