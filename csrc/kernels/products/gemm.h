// A matrix product in float32. It is quicker than torch's BLAS on small, narrow and very wide
// matrices, and about as quick in between. docs/speed.md has the measurements.
#pragma once

#include <cstdint>

#include "csrc/kernels/epilogue.h"

namespace fatwood::kernels {

template <typename T>
struct MatrixOf {
  const T* data;
  int64_t row_stride;
  int64_t column_stride;

  MatrixOf from(int64_t row, int64_t column) const {
    return {data + row * row_stride + column * column_stride, row_stride, column_stride};
  }

  MatrixOf transposed() const { return {data, column_stride, row_stride}; }
};

// out = a b + bias, where `a` is m by k and `b` is k by n.
template <typename T, typename Out = T>
struct ProductOf {
  MatrixOf<T> a;
  MatrixOf<T> b;
  const float* bias;  // One for each column, or null.
  Out* out;
  int64_t out_stride;
  int64_t m, n, k;

  // If `pack` has copied the whole of `b`: that copy, its width, and the column where `b` begins.
  const float* packed = nullptr;
  int64_t packed_width = 0, packed_column = 0;

  bool adds = false;  // Whether `out` is added in place of a bias.
  const Epilogue* epilogue = nullptr;
};

using Matrix = MatrixOf<float>;
using Product = ProductOf<float>;

inline int64_t packed_width(int64_t n) { return (n + 31) / 32 * 32; }

template <typename T>
int64_t packed_floats(int64_t k, int64_t n) {
  return (k * sizeof(T) + sizeof(float) - 1) / sizeof(float) * packed_width(n);
}

// Copies `b` in the order in which a product reads it, into packed_floats(k, n) floats.
void pack(const Product& product, float* to);

// Neither the threads, the alignment, the layouts nor packing change the result. Any size may be 0.
void multiply(const Product& product);

// Whether this is a processor on which torch's libraries beat our tiles at large sizes.
bool blas_is_tuned();

// Whether torch's BLAS is quicker. It goes by the sizes and the processor alone: a choice by timing
// would make runs differ in their rounding.
bool prefers_blas(int64_t m, int64_t n, int64_t k);

}  // namespace fatwood::kernels
