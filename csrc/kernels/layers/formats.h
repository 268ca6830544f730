// Torch's memory formats, which its layers pass on from an input to a result.
#pragma once

#include "csrc/base/tensor.h"

namespace fatwood::kernels {

// Whether torch takes it for a batch of images or volumes with the channels innermost.
bool is_channels_last(const Tensor& tensor);

// Dense strides with dimension 1 innermost, or else none, which stands for row-major.
Sizes strides_in_format(Ints sizes, bool channels_last);

// Whether its elements lie as they would with those strides. None stands for row-major.
bool has_strides(const Tensor& tensor, Ints strides);

// The tensor itself if it has them, and otherwise a copy.
Tensor with_strides(const Tensor& tensor, Ints strides);

// A shape as three factors: the dimensions before `first`, those up to `end`, and the rest.
struct Factors {
  Factors(Ints sizes, size_t first, size_t end);

  int64_t outer = 1, middle = 1, inner = 1;
};

}  // namespace fatwood::kernels
