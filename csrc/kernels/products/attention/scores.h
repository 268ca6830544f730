// Turns a block of attention's scores into weights, and back into slopes.
#pragma once

#include <optional>

#include "csrc/kernels/mask.h"
#include "csrc/kernels/products/blocks.h"
#include "csrc/kernels/products/tiles.h"

namespace fatwood::kernels {

struct Scores {
  struct Dropout {
    Mask mask;
    int64_t place, row_stride;  // Those of the block in the mask.
    float gain;                 // Of the weights that stay.
  };

  float* data;    // From the start of a cache line.
  int64_t pitch;  // A multiple of 16.
  int64_t rows, columns;
  int64_t seen;  // By the first row. Each later one sees one more, up to `columns`.
  Matrix mask;   // It may be null.
  float scale;
  std::optional<Dropout> dropout;

  Matrix matrix() const { return {data, pitch, 1}; }

  // Whole registers are quicker to write. What lies past `columns` is ignored.
  int64_t even_columns() const { return round_up(columns, panel_width() / 2); }
};

// The softmax of each row, in place, and the logarithm of its total. It leaves out each row's
// factor, since the product with the values is usually narrower. As in torch, a row that sees
// nothing gives zeros.
void weigh(const Scores& scores, float* factors, float* log_totals, int64_t stride);

void scale_rows(const float* factors, int64_t rows, int64_t columns, float* out, int64_t stride);

// The whole weights, from those totals. `slopes` is laid out like the scores. It comes as the
// gradient of the weights, and leaves as that of the products of queries and keys.
void weigh_backward(const Scores& scores, Matrix log_totals, float* slopes);

}  // namespace fatwood::kernels
