// Weights that never change, which a kernel may rearrange once for all later calls.
#pragma once

#include <functional>

#include "csrc/base/tensor.h"

namespace fatwood::kernels {

// Promises that nothing changes these tensors any more. Their prepared copies take up to `budget`
// bytes together, and live as long as their memory does.
void mark_unchanging(std::span<const Tensor> tensors, int64_t budget);

// The `count` floats that `prepare` wrote at the first call for that tensor's memory. Null unless
// it is marked, there was room, and that call had the same `key`. The key says all else that the
// floats depend on: which kernel reads them, and through which view.
const float* prepared_copy(const Tensor& tensor, Ints key, int64_t count,
                           const std::function<void(float*)>& prepare);

}  // namespace fatwood::kernels
