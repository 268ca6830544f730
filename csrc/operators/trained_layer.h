#pragma once

#include "csrc/operators/float_layer.h"

namespace fatwood::operators {

// As FloatLayer::run, with a backward pass, for torch's cells and gates and with no `lengths`. Each
// direction is one node of autograd's, where torch's own layers have a dozen for each step.
std::vector<at::Tensor> run_with_gradients(const FloatLayer& layer, const at::Tensor& input,
                                           const at::Tensor& h, const at::Tensor& c);

}  // namespace fatwood::operators
