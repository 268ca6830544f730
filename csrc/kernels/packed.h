// Matrices that never change are packed once, at their first product. With few rows on the left,
// packing them each time takes a third of it. The results are the same.
#pragma once

#include <ATen/core/Tensor.h>

#include <span>

#include "csrc/kernels/gemm.h"

namespace fatwood::kernels {

// Promises that nothing changes these tensors any more. Their packed copies take up to `budget`
// bytes together, and live as long as their memory does.
void mark_unchanging(std::span<const at::Tensor> tensors, int64_t budget);

// For a product whose `b` views `tensor`. Null unless that is marked, and was first used so.
const float* packed_copy(const at::Tensor& tensor, const Product& product);

}  // namespace fatwood::kernels
