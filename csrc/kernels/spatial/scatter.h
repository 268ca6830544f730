#pragma once

#include "csrc/kernels/spatial/geometry.h"

namespace fatwood::kernels {

// The way from a convolution's output back to its input, as one product for each tap. The quicker
// methods pad the output with zeros, and so turn an infinite weight into NaN at places that it
// never meets. This one does not. `bias` has one for each plane of an image, or is null.
void scatter_back(const Convolution& c, const float* given, const float* weights, const float* bias,
                  float* out);

}  // namespace fatwood::kernels
