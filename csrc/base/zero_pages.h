// Tensors of zeros that take no memory until they are written to, as a key-value cache should.
#pragma once

#include "csrc/base/tensor.h"

namespace fatwood {

Tensor zero_pages(Ints sizes, Type type);

// These take such a tensor, or its copy on another device.

void clear_pages(const Tensor& tensor);

// Its bytes, without the zeros at their end, as one dimension on the CPU.
Tensor used_bytes(const Tensor& tensor);

// The reverse. The bytes must fit.
void set_bytes(const Tensor& tensor, const Tensor& bytes);

}  // namespace fatwood
