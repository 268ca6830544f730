// The indices of embeddings.
#pragma once

#include "csrc/kernels/kernel.h"

namespace fatwood::kernels {

inline constexpr Types kIndices{Type::kInt64, Type::kInt32};

// Contiguous int64, each of which names one of `rows`. It is undefined if the call is declined.
Tensor checked_indices(const Call& call, const Tensor& given, int64_t rows);

}  // namespace fatwood::kernels
