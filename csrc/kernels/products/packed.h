// Matrices that never change are packed once, at their first product. With few rows on the left,
// packing them each time takes a third of it. The results are the same.
#pragma once

#include "csrc/base/tensor.h"
#include "csrc/kernels/products/bfloat16/gemm.h"

namespace fatwood::kernels {

// For a product whose `b` views `tensor`. Null unless that is unchanging, and was first used so.
template <typename T>
const float* packed_copy(const Tensor& tensor, const ProductOf<T>& product);

}  // namespace fatwood::kernels
