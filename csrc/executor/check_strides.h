#pragma once

#include <optional>

#include "csrc/base/tensor.h"

namespace fatwood::executor {

// The op fatwood::check_strides, which capture puts before each op that takes strides as numbers.
// Those were right for the layout that was traced, and would pick wrong elements from any other.
void check_strides(const Tensor& tensor, Ints strides, std::optional<int64_t> offset);

}  // namespace fatwood::executor
