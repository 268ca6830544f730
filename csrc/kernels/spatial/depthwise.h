// Convolutions that give each channel one filter of its own. The functions are as in dense.h.
#pragma once

#include "csrc/base/tensor.h"
#include "csrc/kernels/spatial/geometry.h"

namespace fatwood::kernels::depthwise {

// Whether it is one, of up to two dimensions, with strides of up to 2.
bool takes(const Convolution& convolution);

void forward(const Convolution& convolution, const float* input, const Tensor& weight,
             const float* bias, float* out);

void backward(const Convolution& convolution, const float* gradient, const Tensor& weight,
              const float* bias, float* out);

void weight_gradient(const Convolution& convolution, const float* input, const float* gradient,
                     float* out);

}  // namespace fatwood::kernels::depthwise
