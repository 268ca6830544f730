#pragma once

#include "csrc/program/graph.h"

namespace fatwood::executor {

// Checks a stage's inputs, and puts them and their symbols in the frame. An error names the input,
// what was expected and what was given. A wrong shape is a GuardError.
void bind_inputs(const program::Graph& graph, const program::Stage& stage,
                 c10::ArrayRef<c10::IValue> given, program::Frame& frame);

// Whether it would succeed. It needs and sets only the frame's symbols.
bool inputs_fit(const program::Stage& stage, c10::ArrayRef<c10::IValue> given,
                program::Frame& frame);

// Such as "batch = 3, s1 = 7".
std::string show_symbols(const program::Graph& graph, std::vector<program::Slot> symbols,
                         const program::Frame& frame);

}  // namespace fatwood::executor
