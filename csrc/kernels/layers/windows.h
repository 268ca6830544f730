// The windows that pooling moves over the last dimensions of a tensor.
#pragma once

#include <array>

#include "csrc/kernels/kernel.h"

namespace fatwood::kernels {

// The part of one window that lies inside the input, along one axis.
struct Window {
  int64_t first, count;
  int64_t padded_count;  // With the padding that it covers.
};

// Along one axis. A kernel of 0 stands for adaptive pooling.
struct Windows {
  Window at(int64_t position) const;

  int64_t input = 1, output = 1;
  int64_t kernel = 1, stride = 1, padding = 0, dilation = 1;
};

// Both ways to make one throw for arguments that are wrong.
struct Pooling {
  // `arguments` are the kernel's size, the stride and the padding. `dilation` may be null.
  static Pooling sliding(const Tensor& input, size_t rank, std::span<const Argument> arguments,
                         const Argument* dilation, bool rounds_up);

  static Pooling adaptive(const Tensor& input, size_t rank, Ints output_sizes);

  // Throws unless it has the shape of the result.
  void check_result(const Tensor& tensor) const;

  size_t rank;
  std::array<Windows, 3> axes;  // Depth, height and width. Images have a depth of 1.
  Sizes sizes;                  // Of the result.
};

// Throws unless it is channels of `rank` dimensions, or a batch of them. Only that may be empty.
void check_images(Ints sizes, size_t rank);

}  // namespace fatwood::kernels
