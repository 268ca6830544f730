// The innermost loops of a product of bfloat16 factors. A pair is two elements that are neighbours
// along k, and takes the room of one float.
#pragma once

#include "csrc/kernels/products/bfloat16/gemm.h"

namespace fatwood::kernels::pairs {

inline constexpr int64_t kPanel = 32, kStrip = 8;

// Each panel of `b` becomes a row of kPanel pairs for every two of its `depth` rows. Zeros fill the
// last row and the last panel.
void pack_panels(MatrixOf<BFloat16> b, int64_t depth, int64_t columns, float* to);

// The same for the strips of `a`, which have kStrip rows. `to` has room for whole panels.
void pack_strips(MatrixOf<BFloat16> a, int64_t rows, int64_t depth, float* to);

// Converts floats whose columns lie side by side.
void round_rows(Matrix from, int64_t rows, int64_t columns, BFloat16* to, int64_t pitch);

// out = a b + start, on the calling thread.
struct Block {
  MatrixOf<BFloat16> a;  // Its columns lie side by side, unless it has strips.
  bool has_strips;
  const float* panels;
  int64_t panel_pairs;  // The rows that each panel has in memory.
  Matrix start;         // It may be null, or `out`. Its columns lie side by side.
  void* out;
  bool rounds;  // Whether `out` is bfloat16.
  int64_t out_stride;
  int64_t m, n, k;
};

void multiply_block(const Block& block);

}  // namespace fatwood::kernels::pairs
