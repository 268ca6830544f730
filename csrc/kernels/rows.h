// What the kernels that work row by row share.
#pragma once

#include <algorithm>

#include "csrc/base/threads.h"
#include "csrc/base/types.h"
#include "ops/isa.h"
#include "ops/math.h"

#define FATWOOD_LAMBDA __attribute__((always_inline))

// For a loop with few turns, most of which would fall to the remainder if it were also unrolled.
#ifdef __clang__
#define FATWOOD_VECTORISE_SHORT \
  FATWOOD_VECTORISE _Pragma("clang loop interleave_count(1) unroll(disable)")
#else
#define FATWOOD_VECTORISE_SHORT FATWOOD_VECTORISE
#endif

namespace fatwood::kernels {

// It may miss a NaN, which the caller's arithmetic then spreads over the row.
FATWOOD_INLINE float largest(const float* row, int64_t count) {
  // Integers of this form are in the floats' order, and their maximum can be vectorised.
  const auto ordered = [](int32_t bits) FATWOOD_LAMBDA { return bits ^ (bits >> 31 & INT32_MAX); };
  int32_t best = INT32_MIN;
  for (int64_t i = 0; i < count; ++i) {
    best = std::max(best, ordered(static_cast<int32_t>(ops::bits_of(row[i]))));
  }
  return ops::float_of(ordered(best));
}

// The sum of `term(i)` below `count`. Blocks are added in double, so a long row loses no precision.
template <typename Term>
FATWOOD_INLINE double sum_of(int64_t count, Term term) {
  constexpr int64_t kBlock = 512;
  double total = 0;
  for (int64_t first = 0; first < count; first += kBlock) {
    const int64_t end = std::min(first + kBlock, count);
    float sum = 0;
    FATWOOD_VECTORISE
    for (int64_t i = first; i < end; ++i) {
      sum += term(i);
    }
    total += sum;
  }
  return total;
}

// out[j] is `scale` times the sum of `term(row, j)` over the rows, for j from `begin` to `end`.
template <typename Term>
FATWOOD_INLINE void sum_columns(int64_t rows, int64_t begin, int64_t end, double scale, float* out,
                                Term term) {
  constexpr int64_t kSpan = 512, kBlock = 32;
  float sums[kSpan];
  double totals[kSpan];
  for (int64_t first = begin; first < end; first += kSpan) {
    const int64_t count = std::min(kSpan, end - first);
    std::fill_n(totals, count, 0.0);
    for (int64_t block = 0; block < rows; block += kBlock) {
      std::fill_n(sums, count, 0.0f);
      const int64_t last = std::min(block + kBlock, rows);
      int64_t row = block;
      for (; row + 4 <= last; row += 4) {
        FATWOOD_VECTORISE_SHORT
        for (int64_t j = first; j < first + count; ++j) {
          sums[j - first] +=
              (term(row, j) + term(row + 1, j)) + (term(row + 2, j) + term(row + 3, j));
        }
      }
      for (; row < last; ++row) {
        FATWOOD_VECTORISE_SHORT
        for (int64_t j = 0; j < count; ++j) {
          sums[j] += term(row, first + j);
        }
      }
      for (int64_t j = 0; j < count; ++j) {
        totals[j] += sums[j];
      }
    }
    for (int64_t j = 0; j < count; ++j) {
      out[first + j] = static_cast<float>(totals[j] * scale);
    }
  }
}

// Whether all are finite, and so small that sums of their products cannot overflow. T is float or
// BFloat16.
template <typename T>
bool is_moderate(const T* values, int64_t rows, int64_t columns = 1, int64_t pitch = 1);

void share_large_ranges(int64_t count, int64_t grain, int64_t least, RangeWork work);

// As parallel_for, but much work is cut into several ranges for each thread, of at least `least`
// items. So a thread on a slow or a shared core holds up little.
template <typename Body>
void share_ranges(int64_t count, int64_t grain, int64_t least, const Body& body) {
  const RangeWork work(&body);
  count > grain ? share_large_ranges(count, grain, least, work)
  : count > 0   ? work(0, count)
                : void();
}

template <typename Body>
struct RangeLoop {
  template <int>
  FATWOOD_INLINE static void run(const Body* shared, int64_t begin, int64_t end) {
    const Body body = *shared;  // A copy, which no store in the loop can alias.
    body(begin, end);
  }
};

// The `least` for ranges of columns. Narrower ones would read their rows in runs that are too
// short.
inline constexpr int64_t kFewestColumns = 512;

// Calls `body(begin, end)` on threads, compiled for the best instruction set. It has to be a
// FATWOOD_LAMBDA that captures by value. `cost` is that of one item, in simple operations.
template <typename Body>
void for_ranges(int64_t count, int64_t cost, const Body& body, int64_t least = 1) {
  share_ranges(count, grain(cost), least, [&](int64_t begin, int64_t end) {
    ops::vectorised<RangeLoop<Body>>(&body, begin, end);
  });
}

// The same, with `body(row)`.
template <typename Body>
void for_rows(int64_t count, int64_t cost, const Body& body) {
  for_ranges(count, cost, [body](int64_t begin, int64_t end) FATWOOD_LAMBDA {
    for (int64_t row = begin; row < end; ++row) {
      body(row);
    }
  });
}

}  // namespace fatwood::kernels
