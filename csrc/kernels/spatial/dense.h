// Any convolution, as products of its weights with its patches. A bias may be null.
#pragma once

#include "csrc/base/tensor.h"
#include "csrc/kernels/spatial/geometry.h"

namespace fatwood::kernels::dense {

void forward(const Convolution& convolution, const float* input, const Tensor& weight,
             const float* bias, float* out);

// From the output's side to the input's: the input's gradient, or a transposed convolution.
void backward(const Convolution& convolution, const float* gradient, const Tensor& weight,
              const float* bias, float* out);

void weight_gradient(const Convolution& convolution, const float* input, const float* gradient,
                     float* out);

}  // namespace fatwood::kernels::dense
