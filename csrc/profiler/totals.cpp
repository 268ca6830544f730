#include "csrc/profiler/totals.h"

#include <cmath>

namespace fatwood::profiler {

void Totals::add(const LiveTotals& share) {
  Totals copy{share.calls_, share.total_, share.self_, share.longest_, ~share.not_shortest_};
  std::copy_n(share.buckets_, kBuckets, copy.buckets.begin());
  add(copy);
}

void Totals::add(const Totals& other) {
  calls += other.calls;
  total += other.total;
  self += other.self;
  longest = std::max(longest, other.longest);
  shortest = std::min(shortest, other.shortest);
  for (size_t i = 0; i < kBuckets; ++i) {
    buckets[i] += other.buckets[i];
  }
}

double Totals::percentile(double fraction) const {
  const auto rank = static_cast<uint64_t>(std::ceil(fraction * static_cast<double>(calls)));
  size_t bucket = 0;
  for (uint64_t seen = buckets[0]; seen < rank && bucket + 1 < kBuckets;) {
    seen += buckets[++bucket];
  }
  const int shift = std::max(static_cast<int>(bucket / 8) - 1, 0);
  const double middle = std::ldexp(static_cast<double>(bucket - 8 * shift) + 0.5, shift);
  return std::min(std::max(middle, static_cast<double>(shortest)), static_cast<double>(longest));
}

}  // namespace fatwood::profiler
