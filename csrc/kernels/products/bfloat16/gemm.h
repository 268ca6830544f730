// A matrix product of bfloat16 factors, whose sums are float32. It needs AVX512-BF16, which
// multiplies two neighbouring elements at once and takes subnormal numbers for zeros.
#pragma once

#include "csrc/base/types.h"
#include "csrc/kernels/products/gemm.h"

namespace fatwood::kernels {

// Whether this processor can run the functions below.
bool multiplies_bfloat16();

// Whether they are also quicker than torch's libraries, which on Intel's processors may have AMX.
inline bool beats_torch_in_bfloat16() { return multiplies_bfloat16() && !blas_is_tuned(); }

// As for float32. A product with a bfloat16 result cannot add to it.
void pack(const ProductOf<BFloat16>& product, float* to);
void multiply(const ProductOf<BFloat16>& product);
void multiply(const ProductOf<BFloat16, float>& product);

}  // namespace fatwood::kernels
