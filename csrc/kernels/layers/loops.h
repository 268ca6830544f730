// The loops of rows.h for both working types. Float64 is compiled for one instruction set only.
#pragma once

#include <cmath>

#include "csrc/kernels/rows.h"

// FATWOOD_LANES is for a loop of exactly kLanes turns. FATWOOD_SCALAR is for a cold one, whose
// vector form would only take room.
#ifdef __clang__
#define FATWOOD_LANES FATWOOD_VECTORISE_SHORT _Pragma("clang loop vectorize_width(16)")
#define FATWOOD_SCALAR _Pragma("clang loop vectorize(disable) unroll(disable)")
#else
#define FATWOOD_LANES FATWOOD_VECTORISE
#define FATWOOD_SCALAR _Pragma("GCC unroll 1")
#endif

namespace fatwood::kernels {

inline constexpr int64_t kLanes = 16;

template <typename T>
constexpr bool kIsFloat = std::is_same_v<T, float>;

// Being cold, it is compiled for size.
template <typename Body>
[[gnu::cold, gnu::noinline]] void run_compactly(Body body, int64_t begin, int64_t end) {
  body(begin, end);
}

template <typename T, typename Body>
void for_ranges_in(int64_t count, int64_t cost, const Body& body, int64_t least = 1) {
  if constexpr (kIsFloat<T>) {
    for_ranges(count, cost, body, least);
  } else if constexpr (!ops::is_wanted("float64")) {
    refuse_type(Type::kFloat64);
  } else {
    parallel_for(0, count, grain(cost),
                 [&](int64_t begin, int64_t end) { run_compactly(body, begin, end); });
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

// Calls `body(i)` for each i below `count`, and twice for some: the last vector overlaps the one
// before it, which spares short rows a remainder.
template <typename Body>
FATWOOD_INLINE void for_overlapping(int64_t count, Body body) {
  if (count < kLanes) {
    FATWOOD_SCALAR
    for (int64_t i = 0; i < count; ++i) {
      body(i);
    }
    return;
  }
  for (int64_t next = 0; next < count; next += kLanes) {
    const int64_t first = std::min(next, count - kLanes);
    FATWOOD_LANES
    for (int64_t lane = 0; lane < kLanes; ++lane) {
      body(first + lane);
    }
  }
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

// Two sums that the norms take in one pass: of some values, and of their products with others.
template <typename T>
struct Sums {
  T plain, product;
};

// Those of some neighbouring columns.
struct ColumnSums {
  static constexpr int64_t kMost = 1024;

  // Sums both parts of `term(row, column)`. Blocks of rows are added in double.
  template <typename T, typename Term>
  FATWOOD_INLINE void take(int64_t rows, int64_t columns, Term term) {
    constexpr int64_t kBlock = 32;
    T plains[kMost], products[kMost];
    std::fill_n(plain, columns, 0);
    std::fill_n(product, columns, 0);
    for (int64_t block = 0; block < rows; block += kBlock) {
      std::fill_n(plains, columns, 0);
      std::fill_n(products, columns, 0);
      const int64_t last = std::min(block + kBlock, rows);
      int64_t row = block;
      for (; kIsFloat<T> && row + 4 <= last; row += 4) {
        FATWOOD_VECTORISE_SHORT
        for (int64_t column = 0; column < columns; ++column) {
          const Sums<T> a = term(row, column), b = term(row + 1, column), c = term(row + 2, column),
                        d = term(row + 3, column);
          plains[column] += (a.plain + b.plain) + (c.plain + d.plain);
          products[column] += (a.product + b.product) + (c.product + d.product);
        }
      }
      for (; row < last; ++row) {
        FATWOOD_VECTORISE_SHORT
        for (int64_t column = 0; column < columns; ++column) {
          const Sums<T> terms = term(row, column);
          plains[column] += terms.plain;
          products[column] += terms.product;
        }
      }
      FATWOOD_VECTORISE_SHORT
      for (int64_t column = 0; column < columns; ++column) {
        plain[column] += plains[column];
        product[column] += products[column];
      }
    }
  }

  double plain[kMost], product[kMost];
};

// Calls `body(first, count)` for ranges of columns that fit in a ColumnSums.
template <typename T, typename Body>
void for_columns_in(int64_t columns, int64_t cost, const Body& body) {
  for_ranges_in<T>(
      columns, cost,
      [body](int64_t begin, int64_t end) FATWOOD_LAMBDA {
        for (int64_t first = begin; first < end; first += ColumnSums::kMost) {
          body(first, std::min(ColumnSums::kMost, end - first));
        }
      },
      kFewestColumns);
}

// The sums of both parts of `term(row, column)`, for each column. Threads take blocks of rows,
// which lie together in memory. The sizes alone decide the blocks.
template <typename T, typename Term>
std::vector<Sums<double>> sum_each_column(int64_t rows, int64_t columns, Term term) {
  const int64_t parts = std::clamp<int64_t>(std::min(rows / 64, rows * columns / 16384), 1, 64);
  const int64_t span = parts < 8 ? ColumnSums::kMost / 4 : ColumnSums::kMost;
  const int64_t across = (columns - 1) / span + 1;
  std::vector<Sums<double>> all(parts * columns);
  for_rows_in<T>(
      parts * across, rows / parts * std::min(span, columns) * 2,
      [=, all = all.data()](int64_t task) FATWOOD_LAMBDA {
        const int64_t part = task / across, top = rows * part / parts, first = task % across * span;
        const int64_t count = std::min(span, columns - first);
        ColumnSums sums;
        sums.take<T>(rows * (part + 1) / parts - top, count,
                     [=](int64_t row, int64_t column)
                         FATWOOD_LAMBDA { return term(top + row, first + column); });
        FATWOOD_SCALAR
        for (int64_t column = 0; column < count; ++column) {
          all[part * columns + first + column] = {sums.plain[column], sums.product[column]};
        }
      });
  for (int64_t part = 1; part < parts; ++part) {
    for (int64_t column = 0; column < columns; ++column) {
      all[column].plain += all[part * columns + column].plain;
      all[column].product += all[part * columns + column].product;
    }
  }
  all.resize(columns);
  return all;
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
