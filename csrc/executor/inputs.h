#pragma once

#include "csrc/program/graph.h"

namespace fatwood::executor {

// What a stage is given. Each list is in the order of the stage's inputs of that kind.
struct Inputs {
  Inputs(std::span<const Tensor> tensors = {}, std::span<const Scalar> numbers = {})
      : tensors(tensors), numbers(numbers) {}
  Inputs(const TensorList& tensors) : tensors(tensors) {}

  std::span<const Tensor> tensors;
  std::span<const Scalar> numbers;
};

// Checks a stage's inputs, and puts them and their symbols in the frame. An error names the input,
// what was expected and what was given. A wrong shape is a GuardError.
void bind_inputs(const program::Graph& graph, const program::Stage& stage, Inputs given,
                 program::Frame& frame);

// Whether it would succeed. It needs and sets only the frame's symbols.
bool inputs_fit(const program::Stage& stage, Inputs given, program::Frame& frame);

// Such as "batch = 3, s1 = 7".
std::string show_symbols(const program::Graph& graph, std::vector<program::Slot> symbols,
                         const program::Frame& frame);

}  // namespace fatwood::executor
