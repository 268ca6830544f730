// A matrix product in float32. It is quicker than torch's BLAS on small, narrow and very wide
// matrices, and about as quick in between. docs/speed.md has the measurements.
#pragma once

#include <cstdint>

namespace fatwood::kernels {

struct Matrix {
  const float* data;
  int64_t row_stride;
  int64_t column_stride;

  Matrix from(int64_t row, int64_t column) const {
    return {data + row * row_stride + column * column_stride, row_stride, column_stride};
  }
};

// out = a b + bias, where `a` is m by k and `b` is k by n.
struct Product {
  Matrix a;
  Matrix b;
  const float* bias;  // One for each column, or null.
  float* out;
  int64_t out_stride;
  int64_t m, n, k;
};

// Neither the threads nor the alignment change the result.
void multiply(const Product& product);

}  // namespace fatwood::kernels
