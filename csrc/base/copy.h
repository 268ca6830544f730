// Copies of tensors, on any device and in any form. The host makes those that the core cannot.
#pragma once

#include "csrc/base/scalar.h"
#include "csrc/base/tensor.h"

namespace fatwood {

// Moves `count` elements on the CPU, and converts their type. Steps are in bytes.
using Line = void(char* to, int64_t to_step, const char* from, int64_t from_step, int64_t count);

// Null if the core does not know those types.
Line* line_for(Type to, Type from);

// It broadcasts `from`, and converts its type as torch does. The two must not overlap.
void copy(const Tensor& to, const Tensor& from);

// Adds a tensor of the same type and shape to a contiguous one.
void add_to(const Tensor& sum, const Tensor& term);

// A row-major copy whose memory is its own.
Tensor clone(const Tensor& tensor);
Tensor clone(const Tensor& tensor, Type type, Device device);

// The same, but a tensor with no gaps keeps its strides.
Tensor clone_as_laid_out(const Tensor& tensor);

// The tensor itself if it is there already.
Tensor moved_to(const Tensor& tensor, Device device);

// Plain and row-major, on the CPU. It is the tensor itself if that is so already.
Tensor contiguous(const Tensor& tensor);
Tensor contiguous(const Tensor& tensor, Type type);

// Row-major, with elements that are not set.
Tensor empty(Ints sizes, Type type, Device device);

Tensor full(Ints sizes, Scalar value, Type type, Device device = kCpu);
void fill(const Tensor& to, Scalar value);

// The value of a tensor that has one element.
Scalar item(const Tensor& tensor);

}  // namespace fatwood
