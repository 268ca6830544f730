// The matrix products that the core declines, by torch's BLAS and still into planned memory.
#pragma once

#include "csrc/kernels/kernel.h"

namespace fatwood::libtorch {

bool is_product(std::string_view op);

// False, having made no result, for a form that is left to the dispatcher.
bool multiply_by_blas(kernels::Call& call);

}  // namespace fatwood::libtorch
