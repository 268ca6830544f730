// Views with torch's sizes, strides and offsets. Each throws for wrong arguments.
#pragma once

#include "csrc/kernels/kernel.h"

namespace fatwood::kernels {

Tensor permuted(const Tensor& input, Ints dims);
Tensor expanded(const Tensor& input, Ints sizes);
Tensor unsqueezed(const Tensor& input, int64_t dim);
Tensor selected(const Tensor& input, int64_t dim, int64_t index);
Tensor diagonal_of(const Tensor& input, int64_t offset, int64_t first, int64_t second);
Tensor unfolded(const Tensor& input, int64_t dim, int64_t size, int64_t step);

// The four arguments from `first` on are the dimension, the start, the end and the step.
Tensor sliced(const Tensor& input, const Call& call, size_t first);

// With that dimension last, and the others in their order. A rank of 0 becomes 1.
Tensor with_last(const Tensor& input, int64_t dim);

// For a kernel that throws only before it has made a result: it declines instead, if it may.
template <Kernel* kKernel>
bool refusing(Call& call) {
  try {
    return kKernel(call);
  } catch (const Error&) {
    if (!call.may_decline()) {
      throw;
    }
    return false;
  }
}

}  // namespace fatwood::kernels
