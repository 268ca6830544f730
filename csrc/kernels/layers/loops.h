// The loops of rows.h for both working types. Float64 is compiled for one instruction set only.
#pragma once

#include <cmath>

#include "csrc/kernels/rows.h"

// FATWOOD_SCALAR is for a cold loop, whose vector form would only take room.
// FATWOOD_VECTORISE_SHORT is for one with few turns, most of which would fall to the remainder if
// it were also unrolled.
#ifdef __clang__
#define FATWOOD_VECTORISE_SHORT \
  _Pragma("clang loop vectorize(assume_safety) interleave_count(1) unroll(disable)")
#define FATWOOD_SCALAR _Pragma("clang loop vectorize(disable) unroll(disable)")
#else
#define FATWOOD_VECTORISE_SHORT FATWOOD_VECTORISE
#define FATWOOD_SCALAR _Pragma("GCC unroll 1")
#endif

namespace fatwood::kernels {

template <typename T>
constexpr bool kIsFloat = std::is_same_v<T, float>;

template <typename T, typename Body>
void for_ranges_in(int64_t count, int64_t cost, const Body& body) {
  if constexpr (kIsFloat<T>) {
    for_ranges(count, cost, body);
  } else {
    parallel_for(0, count, grain(cost), [&](int64_t begin, int64_t end) {
      RangeLoop<Body>::template run<2>(&body, begin, end);
    });
  }
}

template <typename T, typename Body>
void for_rows_in(int64_t count, int64_t cost, const Body& body) {
  for_ranges_in<T>(count, cost, [body](int64_t begin, int64_t end) FATWOOD_LAMBDA {
    for (int64_t row = begin; row < end; ++row) {
      body(row);
    }
  });
}

template <typename T, typename Term>
FATWOOD_INLINE double sum_in(int64_t count, Term term) {
  if constexpr (kIsFloat<T>) {
    return sum_of(count, term);
  } else {
    double total = 0;
    FATWOOD_SCALAR
    for (int64_t i = 0; i < count; ++i) {
      total += term(i);
    }
    return total;
  }
}

template <typename Term>
FATWOOD_INLINE void sum_columns(int64_t rows, int64_t begin, int64_t end, double scale, double* out,
                                Term term) {
  for (int64_t column = begin; column < end; ++column) {
    out[column] = scale * sum_in<double>(rows, [&](int64_t row) { return term(row, column); });
  }
}

FATWOOD_INLINE double largest(const double* row, int64_t count) {
  return *std::max_element(row, row + count);
}

// Means are summed as distances from a typical element, so that an offset leaves no rounding error.
// A small eps would magnify that, where the elements are all the same.
template <typename T>
FATWOOD_INLINE T typical_of(T a, T b, T c) {
  return std::max(std::min(a, b), std::min(std::max(a, b), c));
}

}  // namespace fatwood::kernels
