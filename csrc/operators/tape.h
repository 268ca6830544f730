// Defines ops whose work depends on sizes or values that capture does not know, such as a loop over
// a sequence. Torch's autograd records each call, and the op's last result, its tape, keeps that
// record for the backward op.
#pragma once

#include <ATen/core/Tensor.h>
#include <torch/library.h>

#include <string>
#include <vector>

namespace fatwood::operators {

using Tensors = std::vector<at::Tensor>;
using Arguments = c10::ArrayRef<c10::IValue>;

// It returns new tensors, and changes no argument.
using Function = Tensors (*)(Arguments);

// Defines these two. `differentiated` has a flag for each tensor among the arguments, or is empty
// if no backward pass follows. The gradients are those of the tensors that it flags.
//   name(arguments, bool[] differentiated) -> (results, Tensor tape)
//   name_backward(Tensor?[] gradients, Tensor tape, arguments, bool[] differentiated) -> Tensor[]
void define_taped(torch::Library& library, const std::string& name, const std::string& arguments,
                  const std::string& results, Function function);

// Undefined for None.
inline at::Tensor tensor_or_none(const c10::IValue& value) {
  return value.isNone() ? at::Tensor() : value.toTensor();
}

}  // namespace fatwood::operators
