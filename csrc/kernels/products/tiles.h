// The innermost loops of a product. A strip of rows of `a` stays in the L1 cache, and crosses the
// panels of `b`, which are two registers wide. So the result is written row by row.
#pragma once

#include "csrc/kernels/products/gemm.h"

namespace fatwood::kernels {

inline constexpr int64_t kStripRows = 6;

// A block of `b` of about this size stays in the L2 cache.
inline constexpr int64_t kBlockDepth = 256, kBlockColumns = 192;

// It divides 32.
int64_t panel_width();

// Walks over memory that will be needed next, so that fetching it overlaps the arithmetic. It takes
// a step of some bytes for each row of a panel, is only fetched from, and may pass the end.
struct Ahead {
  uintptr_t address = 0;
  uintptr_t step = 0;
  int64_t rows = 0;  // How many of the last rows of `a` fetch. It slows them a little.
};

// out = a b + start, on the calling thread. Each sum runs through k in order, and `start` is last.
struct Block {
  Matrix a;
  const float* panels;
  int64_t panel_depth;  // The rows that each panel has in memory: at least k.
  Matrix start;         // It may be null, or `out`. Its columns have a stride of 1 or 0.
  float* out;
  int64_t out_stride;
  int64_t m, n, k;

  bool has_strips = false;  // Whether `a.data` is as `pack_strips` leaves it.
  float* room = nullptr;    // If given, each strip is first copied into these 8 k floats.
  Ahead ahead = {};

  // Whether terms are first added up in eights, which rounds less. It cannot have strips then.
  bool has_short_runs = false;

  Matrix so_far() const { return {out, out_stride, 1}; }
};

void multiply_block(const Block& block);

}  // namespace fatwood::kernels
