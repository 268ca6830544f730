// A site is a node's op, module and source line, with the shapes of its inputs. A model has
// thousands, so they are numbered apart from names, and their totals have no histogram.
#pragma once

#include <span>

#include "csrc/profiler/snapshot.h"

namespace fatwood::profiler {

// None of the three may hold a line break.
std::string origin_of(std::string_view op, std::string_view module, std::string_view source);

// `shapes` are words as in shapes.h. They are left out once the table is nearly full, so that
// inputs of ever new sizes do not crowd out other nodes.
SiteId find_site(Sites& sites, std::string_view origin, std::span<const int64_t> shapes);

Site::Labels labels_of(const Sites& sites, SiteId id);

// One thread's share, which others may read while it writes. All zeros is empty.
class LiveSiteTotals {
 public:
  void add(uint64_t duration, uint64_t self) {
    total_.store(total_.load() + duration, std::memory_order_release);
    self_.store(self_.load() + self, std::memory_order_release);
    longest_.store(std::max(longest_.load(), duration), std::memory_order_release);
    calls_.store(calls_.load() + 1, std::memory_order_release);
  }

  struct Copy {
    uint64_t calls, total, self, longest;
  };
  Copy copy() const { return {calls_, total_, self_, longest_}; }

 private:
  std::atomic<uint64_t> calls_, total_, self_, longest_;
};

// Takes some of kSiteKeys, and throws std::invalid_argument for any other.
std::vector<size_t> site_keys(const std::vector<std::string>& names);

// The sums of the sites that agree in those keys, with their other labels empty. The longest in
// total comes first.
std::vector<Site> group_sites(const Snapshot& snapshot, const std::vector<size_t>& keys);

}  // namespace fatwood::profiler
