// Turns a node's operands into what torch's dispatcher takes.
#pragma once

#include <ATen/core/function_schema.h>

#include "csrc/program/graph.h"

namespace fatwood::libtorch {

// One argument of an op's schema, and where a node has it.
class Parameter {
 public:
  // An operand of the wrong kind is a FormatError. With no index, it is the schema's default.
  Parameter(const c10::Argument& argument, const program::Node& node, std::optional<size_t> index);

  c10::IValue value_in(const kernels::Call& call) const;

  std::optional<size_t> index() const { return index_; }

 private:
  const c10::Argument& argument_;
  std::optional<size_t> index_;  // None for a constant.
  c10::IValue constant_;
};

// One for each in the schema. The node may have been written under another version of torch.
std::vector<Parameter> parameters_of(const c10::FunctionSchema& schema, const program::Node& node);

}  // namespace fatwood::libtorch
