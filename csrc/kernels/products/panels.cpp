#include "csrc/kernels/products/panels.h"

#include <algorithm>
#include <cstring>

// clang-format off
#include "csrc/kernels/vectors.h"
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "csrc/kernels/products/panels.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace fatwood::kernels::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;
constexpr hn::ScalableTag<float> d;
constexpr hn::FixedTag<float, 4> four;
using Vector = hn::Vec<decltype(d)>;
constexpr int64_t kWidth = hn::MaxLanes(d), kPanel = 2 * kWidth;

// Four floats from every fourth row.
template <typename Tag>
HWY_INLINE hn::Vec<Tag> load_fours(Tag tag, const float* from, int64_t stride) {
  if constexpr (hn::MaxLanes(Tag()) == 4) {
    return hn::LoadU(tag, from);
  } else {
    const hn::Half<Tag> half;
    return hn::Combine(tag, load_fours(half, from + hn::MaxLanes(half) * stride, stride),
                       load_fours(half, from, stride));
  }
}

// The first four columns of as many rows as a register has lanes.
template <typename Tag>
HWY_INLINE void load_columns(Tag tag, const float* from, int64_t stride, hn::Vec<Tag>* columns) {
  const hn::Repartition<double, Tag> wide;
  hn::Vec<decltype(wide)> pairs[4];
  for (int i = 0; i < 4; i += 2) {
    const auto upper = load_fours(tag, from + i * stride, stride);
    const auto lower = load_fours(tag, from + (i + 1) * stride, stride);
    pairs[i] = hn::BitCast(wide, hn::InterleaveLower(tag, upper, lower));
    pairs[i + 1] = hn::BitCast(wide, hn::InterleaveUpper(tag, upper, lower));
  }
  for (int i = 0; i < 2; ++i) {
    columns[2 * i] = hn::BitCast(tag, hn::InterleaveLower(wide, pairs[i], pairs[i + 2]));
    columns[2 * i + 1] = hn::BitCast(tag, hn::InterleaveUpper(wide, pairs[i], pairs[i + 2]));
  }
}

template <typename Tag>
HWY_INLINE void transpose(Tag tag, const float* from, int64_t stride, float* to,
                          int64_t to_stride) {
  hn::Vec<Tag> columns[4];
  load_columns(tag, from, stride, columns);
  for (int i = 0; i < 4; ++i) {
    hn::StoreU(columns[i], tag, to + i * to_stride);
  }
}

HWY_NOINLINE void pack_panel(Matrix b, int64_t depth, int64_t columns, float* to) {
  if (columns < kPanel) {
    std::memset(to, 0, depth * kPanel * sizeof(float));
  }
  const int64_t even_depth = b.row_stride == 1 ? depth / 4 * 4 : 0, even_columns = columns / 4 * 4;
  int64_t j = 0;
  for (; j + kWidth <= columns; j += kWidth) {
    for (int64_t k = 0; k < even_depth; k += 4) {
      transpose(d, b.data + j * b.column_stride + k, b.column_stride, to + k * kPanel + j, kPanel);
    }
  }
  for (; j < even_columns; j += 4) {
    for (int64_t k = 0; k < even_depth; k += 4) {
      transpose(four, b.from(k, j).data, b.column_stride, to + k * kPanel + j, kPanel);
    }
  }
  for (int64_t k = even_columns == columns ? even_depth : 0; k < depth; ++k) {
    for (j = k < even_depth ? even_columns : 0; j < columns; ++j) {
      to[k * kPanel + j] = *b.from(k, j).data;
    }
  }
}

// The functions below set `sums` to the products of `kRows` rows with up to this many columns.
constexpr int64_t kSpan = 2048;

// It fetches as much as it reads from `next` on, which is the next panel if `b` has no gaps.
template <int kRows>
HWY_INLINE void sum_across(Matrix a, Matrix b, int64_t depth, const float* next,
                           float (*sums)[kSpan]) {
  Vector totals[kRows][2];
  for (auto& row : totals) {
    row[0] = row[1] = hn::Zero(d);
  }
  int64_t k = 0;
  for (; k + 4 <= depth; k += 4) {
    for (int line = 0; line < 4 * kPanel; line += 16) {
      __builtin_prefetch(next + k * kPanel + line, 0, 2);
    }
    for (int v = 0; v < 2; ++v) {
      Vector columns[4];
      load_columns(d, b.data + v * kWidth * b.column_stride + k, b.column_stride, columns);
      for (int step = 0; step < 4; ++step) {
        for (int i = 0; i < kRows; ++i) {
          const Vector factor = hn::Set(d, *a.from(i, k + step).data);
          totals[i][v] = hn::MulAdd(factor, columns[step], totals[i][v]);
        }
      }
    }
  }
  for (; k < depth; ++k) {
    HWY_ALIGN float line[kPanel];
    pack_panel(b.from(k, 0), 1, kPanel, line);
    for (int i = 0; i < kRows; ++i) {
      for (int v = 0; v < 2; ++v) {
        const Vector factor = hn::Set(d, *a.from(i, k).data);
        totals[i][v] = hn::MulAdd(factor, hn::Load(d, line + v * kWidth), totals[i][v]);
      }
    }
  }
  for (int i = 0; i < kRows; ++i) {
    hn::Store(totals[i][0], d, sums[i]);
    hn::Store(totals[i][1], d, sums[i] + kWidth);
  }
}

// Adds `kSteps` rows of `b`.
template <int kRows, int kSteps>
HWY_INLINE void add_rows(Matrix a, Matrix b, int64_t count, float (*sums)[kSpan]) {
  Vector factors[kRows][kSteps];
  for (int i = 0; i < kRows; ++i) {
    for (int step = 0; step < kSteps; ++step) {
      factors[i][step] = hn::Set(d, *a.from(i, step).data);
    }
  }
#pragma GCC unroll 1
  for (int64_t j = 0; j < count; j += kWidth) {
    for (int i = 0; i < kRows; ++i) {
      Vector sum = hn::Load(d, sums[i] + j);
      for (int step = 0; step < kSteps; ++step) {
        sum = hn::MulAdd(factors[i][step], hn::LoadU(d, b.data + step * b.row_stride + j), sum);
      }
      hn::Store(sum, d, sums[i] + j);
    }
  }
}

template <int kRows>
HWY_INLINE void sum_down(Matrix a, Matrix b, int64_t depth, int64_t count, float (*sums)[kSpan]) {
  for (int i = 0; i < kRows; ++i) {
    std::fill_n(sums[i], count, 0.0f);
  }
  int64_t k = 0;
  for (; k + 4 <= depth; k += 4) {
    add_rows<kRows, 4>(a.from(0, k), b.from(k, 0), count, sums);
  }
  for (; k < depth; ++k) {
    add_rows<kRows, 1>(a.from(0, k), b.from(k, 0), count, sums);
  }
}

}  // namespace

void pack_panels(Matrix b, int64_t depth, int64_t columns, float* to) {
  const int64_t copied = b.column_stride == 1 ? columns / kPanel * kPanel : 0;
  for (int64_t k = 0; copied && k < depth; ++k) {
    for (int64_t j = 0; j < copied; j += kPanel) {
      std::memcpy(to + j * depth + k * kPanel, b.from(k, j).data, kPanel * sizeof(float));
    }
  }
  for (int64_t j = copied; j < columns; j += kPanel) {
    pack_panel(b.from(0, j), depth, std::min(kPanel, columns - j), to + j * depth);
  }
}

void pack_strips(Matrix a, int64_t rows, int64_t depth, float* to) {
  constexpr int64_t kRows = kStripRows;
  if (a.row_stride == 1) {
    constexpr int64_t kStreams = 8;  // As many as the processor fetches ahead by itself.
    for (int64_t first = 0; first < depth; first += kStreams) {
      for (int64_t i = 0; i < rows; i += kRows) {
        for (int64_t k = first; k < std::min(first + kStreams, depth); ++k) {
          std::memcpy(to + i * depth + k * kRows, a.from(i, k).data, kRows * sizeof(float));
        }
      }
    }
    return;
  }
  const int64_t even_depth = a.column_stride == 1 ? depth / 4 * 4 : 0;
  for (int64_t i = 0; i < rows; i += kRows, to += kRows * depth) {
    for (int64_t k = 0; k < even_depth; k += 4) {
      for (const int64_t row : {int64_t{0}, kRows - 4}) {
        transpose(four, a.from(i + row, k).data, a.row_stride, to + k * kRows + row, kRows);
      }
    }
    for (int64_t k = even_depth; k < depth; ++k) {
      for (int64_t row = 0; row < kRows; ++row) {
        to[k * kRows + row] = *a.from(i + row, k).data;
      }
    }
  }
}

void multiply_unpacked(const Product& p, int64_t depth) {
  HWY_ALIGN float sums[2][kSpan];
  const bool is_across = p.b.column_stride != 1;
  const int64_t span = is_across ? kPanel : kSpan;
  for (int64_t first = 0; first < p.n; first += span) {
    const int64_t count = std::min(span, p.n - first);
    for (int64_t k = 0; k < p.k; k += depth) {
      const Matrix a = p.a.from(0, k), b = p.b.from(k, first);
      const int64_t steps = std::min(depth, p.k - k);
      if (is_across) {
        const float* const next = p.b.from(0, first + kPanel).data + k * kPanel;
        p.m == 1 ? sum_across<1>(a, b, steps, next, sums) : sum_across<2>(a, b, steps, next, sums);
      } else {
        p.m == 1 ? sum_down<1>(a, b, steps, count, sums) : sum_down<2>(a, b, steps, count, sums);
      }
      for (int64_t i = 0; i < p.m; ++i) {
        float* const out = p.out + i * p.out_stride + first;
        const float* const start = k > 0 ? out : p.bias ? p.bias + first : nullptr;
        for (int64_t j = 0; j < count; j += kWidth) {
          const Vector sum = hn::Load(d, sums[i] + j);
          hn::StoreU(start ? hn::Add(sum, hn::LoadU(d, start + j)) : sum, d, out + j);
        }
      }
    }
  }
}

}  // namespace fatwood::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace fatwood::kernels {

void pack_panels(Matrix b, int64_t depth, int64_t columns, float* to) {
  FATWOOD_FOR_ISA(pack_panels)(b, depth, columns, to);
}

void pack_strips(Matrix a, int64_t rows, int64_t depth, float* to) {
  FATWOOD_FOR_ISA(pack_strips)(a, rows, depth, to);
}

void multiply_unpacked(const Product& product, int64_t depth) {
  FATWOOD_FOR_ISA(multiply_unpacked)(product, depth);
}

}  // namespace fatwood::kernels
#endif
