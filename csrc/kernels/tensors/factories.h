// Makes the result of a factory, whose options are (dtype, layout, device, pin_memory) and perhaps
// a memory format. Its elements are not set.
#pragma once

#include "csrc/kernels/kernel.h"

namespace fatwood::kernels {

// From the arguments at those places.
const Tensor& make_shaped(Call& call, size_t shape_at, size_t type_at, Type usual);

// Like the first argument. The options come last, with a memory format.
const Tensor& make_like(Call& call);

}  // namespace fatwood::kernels
