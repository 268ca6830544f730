// A block of `b` is packed once and stays in the L2 cache, while the rows of `a` cross it. Where
// they cross several blocks, they are packed once too, and wait in L3.
#include "csrc/kernels/products/gemm.h"

#include <algorithm>

#include "csrc/base/threads.h"
#include "csrc/kernels/products/blocks.h"
#include "csrc/kernels/products/panels.h"
#include "ops/isa.h"

namespace fatwood::kernels {
namespace {

constexpr int64_t kWidestPanel = 32;
constexpr int64_t kFetchingStrips = 4;

// The most of `a` that is kept packed, and the fewest rows for which that pays.
constexpr int64_t kKeptRows = 768;
constexpr int64_t kKeptBlocks = 3;
constexpr int64_t kFewestKeptRows = 96;

// The most rows in a task of a packed product, and the most tasks that it cuts for each thread.
constexpr int64_t kSharedRows = 264;
constexpr int64_t kTasksOfThread = 8;

// Multiplications below which a second thread costs more than it gains.
constexpr int64_t kThreadedWork = 400'000;

Product part_of(const Product& whole, int64_t row, int64_t rows, int64_t column, int64_t columns) {
  Product part = whole;
  part.a = whole.a.from(row, 0);
  part.b = whole.packed ? whole.b : whole.b.from(0, column);
  part.bias = whole.bias ? whole.bias + column : nullptr;
  part.out += row * whole.out_stride + column;
  part.m = std::min(rows, whole.m - row);
  part.n = std::min(columns, whole.n - column);
  part.packed_column += column;
  return part;
}

int64_t depth_of(const Product& p) { return even_step(p.k, kBlockDepth, 4); }

const float* packed_block(const Product& p, int64_t k, int64_t column, int64_t depth) {
  return p.packed + k * p.packed_width + (p.packed_column + column) * std::min(depth, p.k - k);
}

// What the block of sums from `k` on is added to.
Matrix start_of(const Product& p, int64_t k) {
  return k > 0 || p.adds ? Matrix{p.out, p.out_stride, 1} : Matrix{p.bias, 0, 1};
}

// The first `kept_rows` rows of `a` are packed, `kKeptBlocks` blocks deep at a time. That changes
// neither a sum nor its order.
void multiply_blocks(const Product& p, int64_t kept_rows) {
  const int64_t columns = even_step(p.n, kBlockColumns / (p.packed ? 2 : 1), kWidestPanel);
  const int64_t depth = depth_of(p), span = kept_rows ? kKeptBlocks * depth : p.k;
  const Scratch scratch(depth * (columns + 8 + kKeptBlocks * kept_rows));
  float *const packed = scratch.data(), *const room = packed + depth * columns;
  for (int64_t first = 0; first < p.k; first += span) {
    for (int64_t j = 0; j < p.n; j += columns) {
      for (int64_t k = first; k < std::min(first + span, p.k); k += depth) {
        const int64_t steps = std::min(depth, p.k - k), count = std::min(columns, p.n - j);
        const float* const panels = p.packed ? packed_block(p, k, j, depth) : packed;
        const auto rows_of = [&](int64_t row, int64_t rows) {
          const Product part = part_of(p, row, rows, j, count);
          return Block{part.a.from(0, k),
                       panels,
                       steps,
                       start_of(part, k),
                       part.out,
                       p.out_stride,
                       rows,
                       count,
                       steps};
        };
        if (!p.packed) {
          pack_panels(p.b.from(k, j), steps, count, packed);
        }
        if (kept_rows) {
          Block kept = rows_of(0, kept_rows);
          float* const strips = room + depth * 8 + (k - first) * kept_rows;
          if (j == 0) {
            pack_strips(kept.a, kept_rows, steps, strips);
          }
          kept.a.data = strips, kept.has_strips = true;
          multiply_block(kept);
        }
        Block rest = rows_of(kept_rows, p.m - kept_rows);
        rest.room = p.a.column_stride != 1 && count > panel_width() ? room : nullptr;
        if (p.packed) {
          const int64_t strips = std::min(kFetchingStrips, pieces_of(p.m, kStripRows));
          const float* const next = k + depth >= p.k ? packed_block(p, 0, j + count, depth)
                                                     : packed_block(p, k + depth, j, depth);
          rest.ahead = {reinterpret_cast<uintptr_t>(next),
                        static_cast<uintptr_t>(pieces_of(panel_width() * sizeof(float), strips)),
                        kFetchingStrips * kStripRows};
        }
        multiply_block(rest);
        hand_over(k + steps == p.k ? p.epilogue : nullptr, p.out + j, p.m, count, p.out_stride);
      }
    }
  }
}

// Whether `b` is so small that all of it stays in the L2 cache, and `a` long enough to warm that.
bool is_tall(const Product& p) {
  const int64_t size = std::min(p.k, kThreadedWork) * packed_width(p.n);
  return p.a.column_stride == 1 && size <= kBlockDepth * kBlockColumns &&
         p.m >= std::max<int64_t>(size / 128, 16 * kStripRows);
}

// For a tall product that is packed. Its epilogue finds the rows in the L1 cache.
void multiply_rows(const Product& p) {
  const int64_t depth = depth_of(p), step = pieces_of(512, p.n) * 2 * kStripRows;
  for (int64_t row = 0; row < p.m; row += step) {
    const Product part = part_of(p, row, step, 0, p.n);
    for (int64_t k = 0; k < p.k; k += depth) {
      const int64_t steps = std::min(depth, p.k - k);
      multiply_block({part.a.from(0, k), packed_block(p, k, 0, depth), steps, start_of(part, k),
                      part.out, p.out_stride, part.m, p.n, steps});
    }
    hand_over(p.epilogue, part.out, part.m, p.n, p.out_stride);
  }
}

// No thread has anything to pack, so its tasks can be small enough for the threads to end together.
void share_packed(const Product& p, int64_t threads) {
  const double work = static_cast<double>(std::max<int64_t>(p.m, 4)) * p.n * p.k;
  const auto wanted = static_cast<int64_t>(
      threads == 1 ? 1 : std::clamp<double>(work / kThreadedWork * 2, 2, kTasksOfThread * threads));
  if (is_tall(p)) {
    const int64_t rows = round_up(pieces_of(p.m, wanted), kStripRows);
    return share(pieces_of(p.m, rows),
                 [&](int64_t task) { multiply_rows(part_of(p, task * rows, rows, 0, p.n)); });
  }
  int64_t down = pieces_of(p.m, kSharedRows),
          columns = even_step(p.n, kBlockColumns / 2, kWidestPanel);
  while (down * pieces_of(p.n, columns) < wanted) {
    if (p.m >= 2 * down * kFewestKeptRows) {
      down *= 2;
    } else if (columns > kWidestPanel) {
      columns -= kWidestPanel;
    } else if (down * pieces_of(p.n, columns) < threads && p.m >= 4 * down * kStripRows) {
      down *= 2;
    } else {
      break;
    }
  }
  const int64_t rows = round_up(pieces_of(p.m, down), kStripRows), across = pieces_of(p.n, columns);
  share(pieces_of(p.m, rows) * across, [&](int64_t task) {
    multiply_blocks(part_of(p, task / across * rows, rows, task % across * columns, columns), 0);
  });
}

void multiply_here(const Product& p) {
  if (p.m <= 2 && !p.adds && (p.b.row_stride == 1 || p.b.column_stride == 1)) {
    const int64_t even = p.n / panel_width() * panel_width();
    multiply_unpacked(part_of(p, 0, p.m, 0, even), depth_of(p));
    hand_over(even ? p.epilogue : nullptr, p.out, p.m, even, p.out_stride);
    if (even < p.n) {
      multiply_blocks(part_of(p, 0, p.m, even, p.n), 0);
    }
  } else if (p.m < kFewestKeptRows || (p.n <= kBlockColumns && p.a.column_stride == 1)) {
    multiply_blocks(p, 0);
  } else {
    const int64_t rows = even_step(p.m, kKeptRows, kStripRows);
    for (int64_t i = 0; i < p.m; i += rows) {
      const Product part = part_of(p, i, rows, 0, p.n);
      multiply_blocks(part, part.m / kStripRows * kStripRows);
    }
  }
}

bool is_intel() {
#ifdef __x86_64__
  return __builtin_cpu_is("intel");
#else
  return false;
#endif
}

}  // namespace

bool blas_is_tuned() { return is_intel() || ops::isa() == ops::Isa::kPortable; }

bool prefers_blas(int64_t m, int64_t n, int64_t k) {
  const double work = static_cast<double>(m) * n * k;
  const bool is_vector = (m < 3 || n < 3) && work > 1 << 12;
  return is_vector || (blas_is_tuned() && work > 1 << 20);
}

void pack(const Product& p, float* to) {
  for (int64_t k = 0; k < p.k; k += depth_of(p)) {
    pack_panels(p.b.from(k, 0), std::min(depth_of(p), p.k - k), p.n, to + k * packed_width(p.n));
  }
}

void multiply(const Product& p) {
  if (p.m == 0 || p.n == 0) {
    return;
  }
  if (p.k == 0) {
    for (int64_t i = 0; !p.adds && i < p.m; ++i) {
      float* const row = p.out + i * p.out_stride;
      p.bias ? std::copy_n(p.bias, p.n, row) : std::fill_n(row, p.n, 0.0f);
    }
    return hand_over(p.epilogue, p.out, p.m, p.n, p.out_stride);
  }
  // With fewer than four rows, reading `b` takes as long as with four.
  const int64_t rows = std::max<int64_t>(p.m, 4);
  const bool is_alone =
      static_cast<double>(rows) * p.n * p.k < kThreadedWork || in_parallel_region();
  if (p.packed) {
    return is_alone && !is_tall(p) ? multiply_blocks(p, 0)
                                   : share_packed(p, is_alone ? 1 : thread_count());
  }
  if (p.n == 1 && p.m > 1 && p.out_stride == 1 && !p.bias) {
    Product turned = p;
    turned.a = p.b.transposed(), turned.b = p.a.transposed();
    turned.out_stride = turned.n = p.m, turned.m = 1;
    return multiply(turned);
  }
  if (is_tall(p)) {
    const Scratch panels(p.k * packed_width(p.n));
    pack(p, panels.data());
    Product packed = p;
    packed.packed = panels.data(), packed.packed_width = packed_width(p.n),
    packed.packed_column = 0;
    return multiply(packed);
  }
  if (is_alone) {
    return multiply_here(p);
  }
  // Threads with their own rows each pack all of `b`, which pays only if they have many. Those with
  // their own columns write side by side, and contend for cache lines.
  const int64_t threads = thread_count();
  const bool by_columns =
      p.m < 96 * threads && p.m < p.n && (p.n >= kWidestPanel * threads || p.m <= kStripRows);
  const int64_t unit = by_columns ? kWidestPanel : kStripRows;
  const int64_t work = unit * std::min(p.k, kThreadedWork) * (by_columns ? rows : p.n);
  parallel_for(0, pieces_of(by_columns ? p.n : p.m, unit), kThreadedWork / 2 / work + 1,
               [&](int64_t begin, int64_t end) {
                 const int64_t first = begin * unit, count = (end - begin) * unit;
                 multiply_here(by_columns ? part_of(p, 0, p.m, first, count)
                                          : part_of(p, first, count, 0, p.n));
               });
}

}  // namespace fatwood::kernels
