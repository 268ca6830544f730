// Reads the factors of a product in the order in which its tiles use them.
#pragma once

#include "csrc/kernels/products/tiles.h"

namespace fatwood::kernels {

// Each panel of `b` becomes `depth` rows of panel_width(), with zeros past `columns`.
void pack_panels(Matrix b, int64_t depth, int64_t columns, float* to);

// Each strip of `a`, column by column. `rows` is a multiple of kStripRows.
void pack_strips(Matrix a, int64_t rows, int64_t depth, float* to);

// For one or two rows, which would not repay a copy of `b`. One of its strides must be 1, and its
// columns must fill whole panels. The sums are those of tiles over blocks of that depth.
void multiply_unpacked(const Product& product, int64_t depth);

}  // namespace fatwood::kernels
