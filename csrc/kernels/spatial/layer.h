// Reads and checks the arguments that a convolution and its backward pass share.
#pragma once

#include "csrc/kernels/kernel.h"
#include "csrc/kernels/spatial/geometry.h"

namespace fatwood::kernels {

struct Layer {
  // The arguments from `settings` on are stride, padding, dilation, transposed, output_padding and
  // groups. It returns what `call.refuse` does.
  bool read(const Call& call, const Tensor& input, const Tensor& weight, size_t settings);

  // For a result of that shape, with its channels last or row-major.
  static Sizes strides_for(Ints sizes, bool channels_last);

  Convolution convolution;
  Sizes output;
  int64_t output_channels;
  bool is_transposed;
  bool is_channels_last;  // Whether torch lays its results out so.
};

}  // namespace fatwood::kernels
