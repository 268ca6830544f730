// A block of `b` is packed once and stays in the L2 cache. Six rows of `a` at a time stay in L1,
// and cross it two registers of columns at a time, so the result is written row by row. Where they
// cross several blocks, they are packed once too, and wait in L3.
#include "csrc/kernels/products/gemm.h"

#include <algorithm>
#include <cstring>
#include <memory>

#include "csrc/base/threads.h"
#include "csrc/kernels/products/panels.h"
#include "ops/isa.h"

namespace fatwood::kernels {
namespace {

using namespace panels;

constexpr int64_t kDepth = 256;
constexpr int64_t kColumns = 192;
constexpr int64_t kWidestPanel = 32;
constexpr int64_t kFetchingStrips = 4;  // The last of a block. Fetching slows them a little.

// The most of `a` that is kept packed, and the fewest rows for which that pays.
constexpr int64_t kKeptRows = 768;
constexpr int64_t kKeptBlocks = 3;
constexpr int64_t kFewestKeptRows = 96;

// Multiplications below which a second thread costs more than it gains.
constexpr int64_t kThreadedWork = 400'000;

struct alignas(64) Scratch {
  float b[kDepth * kColumns];
  float a[kDepth * 8];
  float edge[kRows * kWidestPanel];
  float kept[kKeptRows * kKeptBlocks * kDepth];
};

// Walks over the next block of a packed `b` while the present one is being multiplied, so that
// memory and arithmetic overlap. It is only fetched from, and may pass the end.
struct Ahead {
  uintptr_t address;
  uintptr_t step;
};

// out = a panel + start. `start` has a row for each of out's, or with a stride of 0 one for all.
template <int kWidth, int kHeight, bool kFetches>
FATWOOD_INLINE void tile(Matrix a, const float* panel, int64_t depth, const float* start,
                         int64_t start_stride, float* out, int64_t out_stride, Ahead& ahead) {
  using Vector = typename Lanes<kWidth>::Vector;
  Vector sums[kHeight][2] = {};
  for (int i = 0; i < kHeight; ++i) {
    __builtin_prefetch(out + i * out_stride + 2 * kWidth - 1, 1);
  }
#pragma GCC unroll 1  // More copies run out of registers for the addresses.
  for (int64_t k = 0; k < depth; ++k, panel += 2 * kWidth, a.data += a.column_stride) {
    if constexpr (kFetches) {
      __builtin_prefetch(reinterpret_cast<const void*>(ahead.address += ahead.step), 0, 2);
    }
    const Vector left = *reinterpret_cast<const Vector*>(panel);
    const Vector right = *reinterpret_cast<const Vector*>(panel + kWidth);
#pragma GCC unroll 6
    for (int i = 0; i < kHeight; ++i) {
      const float factor = a.data[i * a.row_stride];
      sums[i][0] += factor * left;
      sums[i][1] += factor * right;
    }
  }
#pragma GCC unroll 6
  for (int i = 0; i < kHeight; ++i) {
    for (int half = 0; half < 2; ++half) {
      if (start) {
        sums[i][half] += *reinterpret_cast<const Vector*>(start + i * start_stride + half * kWidth);
      }
      *reinterpret_cast<Vector*>(out + i * out_stride + half * kWidth) = sums[i][half];
    }
  }
}

// `kHeight` rows of the result, across a packed block. `part` begins where both do.
template <int kWidth, int kHeight, bool kFetches>
FATWOOD_INLINE void cross(Matrix a, const Product& part, const float* panels, bool adds,
                          Scratch& scratch, Ahead& ahead) {
  constexpr int64_t kPanel = 2 * kWidth;
  const float* const start = adds ? part.out : part.bias;
  const int64_t start_stride = adds ? part.out_stride : 0;
  for (int64_t j = 0; j < part.n; j += kPanel) {
    const bool is_edge = j + kPanel > part.n;
    tile<kWidth, kHeight, kFetches>(
        a, panels + j * part.k, part.k, start && !is_edge ? start + j : nullptr, start_stride,
        is_edge ? scratch.edge : part.out + j, is_edge ? kPanel : part.out_stride, ahead);
    for (int i = 0; is_edge && i < kHeight; ++i) {
      for (int64_t column = j; column < part.n; ++column) {
        part.out[i * part.out_stride + column] =
            scratch.edge[i * kPanel + column - j] + (start ? start[i * start_stride + column] : 0);
      }
    }
  }
}

// The same, for rows that are not packed.
template <int kWidth, int kHeight, bool kFetches>
FATWOOD_INLINE void strip(const Product& part, const float* panels, bool adds, Scratch& scratch,
                          Ahead& ahead) {
  Matrix a = part.a;
  if (a.column_stride != 1 && part.n > 2 * kWidth) {
    for (int64_t k = 0; k < part.k; ++k) {
      if (a.row_stride == 1) {
        std::memcpy(scratch.a + k * 8, a.from(0, k).data, kHeight * sizeof(float));
      } else {
        for (int i = 0; i < kHeight; ++i) {
          scratch.a[k * 8 + i] = *a.from(i, k).data;
        }
      }
    }
    a = {scratch.a, 1, 8};
  }
  cross<kWidth, kHeight, kFetches>(a, part, panels, adds, scratch, ahead);
}

template <int kWidth, bool kFetches, typename... Arguments>
FATWOOD_INLINE void any_strip(int64_t rows, Arguments&&... arguments) {
  rows == kRows ? strip<kWidth, kRows, kFetches>(arguments...)
  : rows == 4   ? strip<kWidth, 4, kFetches>(arguments...)
  : rows == 2   ? strip<kWidth, 2, kFetches>(arguments...)
                : strip<kWidth, 1, kFetches>(arguments...);
}

Product part_of(const Product& whole, int64_t row, int64_t rows, int64_t column, int64_t columns) {
  return {whole.a.from(row, 0),
          whole.b.from(0, column),
          whole.bias ? whole.bias + column : nullptr,
          whole.out + row * whole.out_stride + column,
          whole.out_stride,
          std::min(rows, whole.m - row),
          std::min(columns, whole.n - column),
          whole.k,
          whole.packed,
          whole.packed_width,
          whole.packed_column + column};
}

// The largest step up to `limit` that cuts `size` into nearly equal pieces.
int64_t even_step(int64_t size, int64_t limit, int64_t multiple) {
  const int64_t pieces = (size + limit - 1) / limit;
  return ((size + pieces - 1) / pieces + multiple - 1) / multiple * multiple;
}

const float* packed_block(const Product& p, int64_t k, int64_t column, int64_t depth) {
  return p.packed + k * p.packed_width + (p.packed_column + column) * std::min(depth, p.k - k);
}

// What is left of a block's rows, from where they lie.
template <int kWidth>
FATWOOD_INLINE void other_strips(Product block, const float* panels, bool adds, Scratch& scratch,
                                 Ahead ahead) {
  while (block.m > 0) {
    // Two strips of four are quicker than one of six and one of two.
    const int64_t rows = block.m >= kRows && block.m != 8 ? kRows
                         : block.m >= 4                   ? 4
                         : block.m >= 2                   ? 2
                                                          : 1;
    if (block.packed && block.m <= kFetchingStrips * kRows) {
      any_strip<kWidth, true>(rows, block, panels, adds, scratch, ahead);
    } else {
      any_strip<kWidth, false>(rows, block, panels, adds, scratch, ahead);
    }
    block = part_of(block, rows, block.m, 0, block.n);
  }
}

// The first `kept_rows` rows of `a` are packed, `kKeptBlocks` blocks deep at a time. That changes
// neither a sum nor its order.
struct Blocks {
  template <int kWidth>
  FATWOOD_INLINE static void run(const Product* whole, int64_t kept_rows, Scratch* scratch) {
    const int64_t columns =
        even_step(whole->n, whole->packed ? kColumns / 2 : kColumns, kWidestPanel);
    const int64_t depth = even_step(whole->k, kDepth, 4);
    const int64_t span = kept_rows ? kKeptBlocks * depth : whole->k;
    for (int64_t first = 0; first < whole->k; first += span) {
      for (int64_t j = 0; j < whole->n; j += columns) {
        for (int64_t k = first; k < std::min(first + span, whole->k); k += depth) {
          Product block = part_of(*whole, 0, whole->m, j, columns);
          block.a = block.a.from(0, k);
          block.k = std::min(depth, whole->k - k);
          const float* panels = scratch->b;
          Ahead ahead{};
          if (block.packed) {
            const bool is_last = k + depth >= whole->k;
            const int64_t strips = std::min(kFetchingStrips, (block.m + kRows - 1) / kRows);
            panels = packed_block(*whole, k, j, depth);
            ahead.address = reinterpret_cast<uintptr_t>(
                is_last ? packed_block(*whole, 0, std::min(j + columns, whole->n), depth)
                        : packed_block(*whole, k + depth, j, depth));
            ahead.step = (2 * kWidth * sizeof(float) + strips - 1) / strips;
          } else {
            pack_block<2 * kWidth>(block.b.from(k, 0), block.k, block.n, scratch->b);
          }
          float* const kept = scratch->kept + (k - first) * kept_rows;
          if (kept_rows && j == 0) {
            pack_strips(block.a, kept_rows, block.k, kept);
          }
          for (int64_t i = 0; i < kept_rows; i += kRows) {
            cross<kWidth, kRows, false>({kept + i * block.k, 1, kRows},
                                        part_of(block, i, kRows, 0, block.n), panels, k > 0,
                                        *scratch, ahead);
          }
          other_strips<kWidth>(part_of(block, kept_rows, block.m, 0, block.n), panels, k > 0,
                               *scratch, ahead);
        }
      }
    }
  }
};

struct Packing {
  template <int kWidth>
  FATWOOD_INLINE static void run(const Product* p, float* to) {
    const int64_t depth = even_step(p->k, kDepth, 4);
    for (int64_t k = 0; k < p->k; k += depth) {
      pack_block<2 * kWidth>(p->b.from(k, 0), std::min(depth, p->k - k), p->n,
                             to + k * packed_width(p->n));
    }
  }
};

void multiply_here(const Product& p) {
  thread_local const auto scratch = std::make_unique_for_overwrite<Scratch>();
  if (p.packed || p.m < kFewestKeptRows || p.n <= kColumns) {
    return ops::vectorised<Blocks>(&p, int64_t{0}, scratch.get());
  }
  const int64_t rows = even_step(p.m, kKeptRows, kRows);
  for (int64_t i = 0; i < p.m; i += rows) {
    const Product part = part_of(p, i, rows, 0, p.n);
    ops::vectorised<Blocks>(&part, part.m / kRows * kRows, scratch.get());
  }
}

}  // namespace

void pack(const Product& product, float* to) { ops::vectorised<Packing>(&product, to); }

void multiply(const Product& p) {
  if (p.m * p.n * p.k < kThreadedWork || in_parallel_region()) {
    return multiply_here(p);
  }
  // Threads with their own rows each pack all of `b`, which pays only if they have many. Those with
  // their own columns write side by side, and contend for cache lines.
  const int64_t threads = thread_count();
  const bool by_columns = p.m < 96 * threads && p.m < p.n && p.n >= kWidestPanel * threads;
  const int64_t unit = by_columns ? kWidestPanel : kRows;
  const int64_t work = unit * p.k * (by_columns ? p.m : p.n);
  parallel_for(0, ((by_columns ? p.n : p.m) + unit - 1) / unit, kThreadedWork / 2 / work + 1,
               [&](int64_t begin, int64_t end) {
                 const int64_t first = begin * unit, count = (end - begin) * unit;
                 multiply_here(by_columns ? part_of(p, 0, p.m, first, count)
                                          : part_of(p, first, count, 0, p.n));
               });
}

}  // namespace fatwood::kernels
