#include "csrc/kernels/products/tiles.h"

#include <algorithm>
#include <cstring>

// clang-format off
#include "csrc/kernels/vectors.h"
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "csrc/kernels/products/tiles.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace fatwood::kernels::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;
constexpr hn::ScalableTag<float> d;
using Vector = hn::Vec<decltype(d)>;
constexpr int64_t kWidth = hn::MaxLanes(d), kPanel = 2 * kWidth;

constexpr int64_t kShortRun = 8;

// With 32 registers, a tile takes two strips. Its fewer loads count when two threads share a core.
constexpr int kTallest = HWY_TARGET == HWY_AVX3 ? 2 * kStripRows : kStripRows;

// NEON has as many, but narrow ones. There a tile takes two panels, and has 24 sums as well.
constexpr bool kTakesTwoPanels = HWY_ARCH_ARM_A64;

// A core for one application spends few bytes on processors as old as those without AVX2.
constexpr bool kIsLean = !ops::kWantsAll && HWY_TARGET == HWY_SSE2;

// Only convolutions ask for them.
constexpr bool kHasShortRuns = ops::is_wanted("aten::convolution") ||
                               ops::is_wanted("aten::convolution_backward") ||
                               ops::is_wanted("fatwood::quantized_convolution");

// The part of a tile's row of `b` that lies in its second panel is `gap` floats further on.
struct Panels {
  const float* first;
  int64_t gap;
};

enum Mode { kPlain, kFetching, kFetchingInShortRuns };

// On Arm a product can take one lane of a register. This keeps the compiler from a load that fills
// every lane, which would take a turn of the vector units.
HWY_INLINE Vector in_every_lane(float value) {
#if HWY_ARCH_ARM_A64
  asm("" : "+w"(value));
#endif
  return hn::Set(d, value);
}

// sums = a panel, for `kHeight` rows of `kVectors` registers. It moves both on.
template <int kHeight, int kVectors, Mode kMode>
HWY_INLINE void sum_run(Matrix& a, Panels& b, int64_t depth, Vector (*sums)[kVectors],
                        Ahead& ahead) {
  for (int i = 0; i < kHeight; ++i) {
    for (Vector& sum : sums[i]) {
      sum = hn::Zero(d);
    }
  }
#pragma GCC unroll 1  // More copies run out of registers for the addresses.
  for (int64_t k = 0; k < depth; ++k, b.first += kPanel, a.data += a.column_stride) {
    for (int i = 0; kMode != kPlain && i < kHeight * ((kVectors + 1) / 2); i += kStripRows) {
      __builtin_prefetch(reinterpret_cast<const void*>(ahead.address += ahead.step), 0, 2);
    }
#pragma GCC unroll 12
    for (int i = 0; i < kHeight; ++i) {
      const Vector factor = in_every_lane(a.data[i * a.row_stride]);
      for (int v = 0; v < kVectors; ++v) {
        const Vector row = hn::LoadU(d, b.first + v / 2 * b.gap + v % 2 * kWidth);
        sums[i][v] = hn::MulAdd(factor, row, sums[i][v]);
      }
    }
  }
}

// out = a panel + start.
template <int kHeight, int kVectors, Mode kMode>
HWY_INLINE void tile(Matrix a, Panels panel, int64_t depth, Matrix start, float* out,
                     int64_t out_stride, Ahead& ahead) {
  for (int i = 0; i < kHeight; ++i) {
    __builtin_prefetch(out + i * out_stride + std::max(kVectors, 2) * kWidth - 1, 1);
  }
  Vector sums[kHeight][kVectors];
  const int64_t first = kMode == kFetchingInShortRuns ? (depth - 1) % kShortRun + 1 : depth;
  sum_run<kHeight, kVectors, kMode>(a, panel, first, sums, ahead);
#pragma GCC unroll 1
  for (int64_t done = first; done < depth; done += kShortRun) {
    Vector terms[kHeight][kVectors];
    sum_run<kHeight, kVectors, kMode>(a, panel, kShortRun, terms, ahead);
    for (int i = 0; i < kHeight; ++i) {
      for (int v = 0; v < kVectors; ++v) {
        sums[i][v] = hn::Add(sums[i][v], terms[i][v]);
      }
    }
  }
  if (start.data && start.column_stride) {
    for (int i = 0; i < kHeight; ++i, start.data += start.row_stride) {
      for (int v = 0; v < kVectors; ++v) {
        sums[i][v] = hn::Add(sums[i][v], hn::LoadU(d, start.data + v * kWidth));
      }
    }
  } else if (start.data) {
    for (int i = 0; i < kHeight; ++i, start.data += start.row_stride) {
      for (Vector& sum : sums[i]) {
        sum = hn::Add(sum, hn::Set(d, *start.data));
      }
    }
  }
  for (int i = 0; i < kHeight; ++i, out += out_stride) {
    for (int v = 0; v < kVectors; ++v) {
      hn::StoreU(sums[i][v], d, out + v * kWidth);
    }
  }
}

Matrix start_from(Matrix start, int64_t row, int64_t column) {
  return start.data ? start.from(row, column) : start;
}

// For the columns from `first` on, which fill no whole panel.
HWY_NOINLINE void store_edge(const float* edge, const Block& block, int64_t row, int64_t rows,
                             int64_t first) {
  for (int64_t i = row; i < row + rows; ++i, edge += kPanel) {
    for (int64_t j = first; j < block.n; j += kWidth) {
      const size_t lanes = block.n - j;
      const float* const start = start_from(block.start, i, j).data;
      const Vector term = !start                      ? hn::Zero(d)
                          : block.start.column_stride ? hn::LoadN(d, start, lanes)
                                                      : hn::Set(d, *start);
      hn::StoreN(hn::Load(d, edge + j - first) + term, d, block.out + i * block.out_stride + j,
                 lanes);
    }
  }
}

// `kHeight` rows of the result, from `row` on. `a` begins there.
template <int kHeight, Mode kMode, bool kIsPacked = false>
HWY_NOINLINE void cross(Matrix a, const Block& block, int64_t row, Ahead& shared) {
  if constexpr (kIsPacked) {
    a = {a.data, 1, kStripRows};
  }
  Ahead ahead = shared;
  HWY_ALIGN float edge[kHeight * kPanel];
  const int64_t n = block.n, depth = block.k, stride = block.out_stride;
  const Matrix start = start_from(block.start, row, 0);
  float* const out = block.out + row * stride;
  const float* panel = block.panels;
  const int64_t gap = kPanel * block.panel_depth;
  int64_t j = 0;
  if constexpr (kTakesTwoPanels && kMode != kFetchingInShortRuns) {
    for (; j + 2 * kPanel <= n; j += 2 * kPanel, panel += 2 * gap) {
      tile<kHeight, 4, kMode>(a, {panel, gap}, depth, start_from(start, 0, j), out + j, stride,
                              ahead);
    }
  }
  for (; j < n; j += kPanel, panel += gap) {
    const bool is_edge = n - j < kPanel && n - j != kWidth;
    const Matrix first = is_edge ? Matrix{} : start_from(start, 0, j);
    float* const to = is_edge ? edge : out + j;
    if (n - j > kWidth) {
      tile<kHeight, 2, kMode>(a, {panel, gap}, depth, first, to, is_edge ? kPanel : stride, ahead);
    } else {
      tile<kHeight, 1, kMode == kFetching ? kPlain : kMode>(a, {panel, gap}, depth, first, to,
                                                            is_edge ? kPanel : stride, ahead);
    }
    if (is_edge) {
      store_edge(edge, block, row, kHeight, j);
    }
  }
  shared = ahead;
}

template <int kHeight>
HWY_INLINE void strip(Matrix a, const Block& block, int64_t row, Ahead& ahead) {
  if (block.room) {
    for (int64_t k = 0; k < block.k; ++k) {
      if (a.row_stride == 1) {
        std::memcpy(block.room + k * 8, a.from(0, k).data, kHeight * sizeof(float));
      } else {
        for (int i = 0; i < kHeight; ++i) {
          block.room[k * 8 + i] = *a.from(i, k).data;
        }
      }
    }
    a = {block.room, 1, 8};
  }
  const bool fetches = block.m - row <= ahead.rows;
  if (kHasShortRuns && block.has_short_runs) {
    Ahead still{reinterpret_cast<uintptr_t>(a.data)};
    return cross<kHeight, kFetchingInShortRuns>(a, block, row, fetches ? ahead : still);
  }
  fetches && !kIsLean ? cross<kHeight, kFetching>(a, block, row, ahead)
                      : cross<kHeight, kPlain>(a, block, row, ahead);
}

}  // namespace

int64_t panel_width() { return kPanel; }

void multiply_block(const Block& block) {
  Ahead ahead = block.ahead;
  for (int64_t row = 0, rows; row < block.m; row += rows) {
    // A strip of fewer than four rows takes as long as one of four.
    const int64_t left = block.m - row;
    rows = left <= kStripRows ? left : left < 10 && !block.has_strips ? (left + 1) / 2 : kStripRows;
    const Matrix a = block.has_strips ? Matrix{block.a.data + row * block.k, 1, kStripRows}
                                      : block.a.from(row, 0);
    const bool is_plain = !block.has_strips && !block.has_short_runs && !block.room;
    if constexpr (kIsLean) {
      for (int64_t i = 0, step = rows == kStripRows ? rows : 1; i < rows; i += step) {
        step == 1 ? strip<1>(a.from(i, 0), block, row + i, ahead)
                  : strip<kStripRows>(a, block, row, ahead);
      }
    } else if (is_plain && (left == kTallest || left >= kTallest + 4) &&
               (left <= ahead.rows || left - kTallest + kStripRows > ahead.rows)) {
      left <= ahead.rows ? cross<kTallest, kFetching>(a, block, row, ahead)
                         : cross<kTallest, kPlain>(a, block, row, ahead);
      rows = kTallest;
    } else if (block.has_strips && rows == kStripRows) {
      left <= ahead.rows ? cross<kStripRows, kFetching, true>(a, block, row, ahead)
                         : cross<kStripRows, kPlain, true>(a, block, row, ahead);
    } else {
      rows == kStripRows ? strip<kStripRows>(a, block, row, ahead)
      : rows == 5        ? strip<5>(a, block, row, ahead)
      : rows == 4        ? strip<4>(a, block, row, ahead)
      : rows == 3        ? strip<3>(a, block, row, ahead)
      : rows == 2        ? strip<2>(a, block, row, ahead)
                         : strip<1>(a, block, row, ahead);
    }
  }
}

}  // namespace fatwood::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace fatwood::kernels {

int64_t panel_width() { return FATWOOD_FOR_ISA(panel_width)(); }
void multiply_block(const Block& block) { FATWOOD_FOR_ISA(multiply_block)(block); }

}  // namespace fatwood::kernels
#endif
