// The definition, in torch's ops and for any device, of the core's kernel of the same name.
#pragma once

#include <ATen/core/Tensor.h>

namespace fatwood::libtorch {

// The weight is [features, classes], and with `by_class` its gradient is the transpose. The last
// result is room for the core's kernel, and its elements mean nothing. All are float32.
std::tuple<at::Tensor, at::Tensor, at::Tensor, at::Tensor, at::Tensor> linear_cross_entropy(
    const at::Tensor& input, const at::Tensor& weight, const std::optional<at::Tensor>& bias,
    const at::Tensor& target, bool is_mean, int64_t ignored, bool by_class, int64_t most_rows,
    std::array<bool, 3> mask);

}  // namespace fatwood::libtorch
