// The strides that torch gives its results, and what strides say about a tensor's memory.
#pragma once

#include "csrc/kernels/argument.h"

namespace fatwood::kernels {

// For the kernels that only move elements.
inline constexpr Types kFixedWidth =
    kComputed | kComplex | kEightBitFloats | Types{Type::kUInt16, Type::kUInt32, Type::kUInt64};

int64_t checked_product(int64_t a, int64_t b);
int64_t checked_sum(int64_t a, int64_t b);

// A bit for each dimension in the list. It throws for one that is repeated or out of range.
uint64_t dimension_mask(Ints dims, int64_t rank);

// Its stride along a dimension of the shape that it is broadcast to.
inline int64_t broadcast_stride(const Tensor& tensor, Ints sizes, int64_t dim) {
  const int64_t own = dim + tensor.dim() - std::ssize(sizes);
  return own < 0 || tensor.sizes()[own] != sizes[dim] ? 0 : tensor.strides()[own];
}

// Its dimensions from the smallest stride to the largest, without those of size 1.
Sizes memory_order(const Tensor& tensor);

// Whether its elements fill a block of memory, each once, in any order.
bool is_dense(const Tensor& tensor);

// Whether its last dimension that is longer than 1 has a stride of 0 or 1.
bool has_dense_rows(const Tensor& tensor);

// A format is "contiguous_format", "channels_last" or "channels_last_3d".
Sizes strides_in_format(Ints sizes, std::string_view format);
bool is_in_format(const Tensor& tensor, std::string_view format);

// The format that its strides suggest, even if they leave gaps.
std::string_view suggested_format(const Tensor& tensor);

// For a copy. The format may also be "preserve_format", or none, which means the same.
Sizes strides_like(const Tensor& tensor, const Argument& format = {});

// For the result of an elementwise op, whose operands are tensors and numbers.
Sizes strides_following(Ints sizes, std::span<const Argument> operands);

// Throws if it is expanded, since a write to one element would then change others.
const Tensor& writable(const Tensor& target);

// Whether the stretches of memory from their first to their last elements meet.
bool overlap(const Tensor& a, const Tensor& b);

// `source`, or a copy of it if a write to `target` could change it.
Tensor apart_from(const Tensor& target, const Tensor& source);

// Whether both have the same elements, in the same places.
bool is_same_view(const Tensor& a, const Tensor& b);

}  // namespace fatwood::kernels
