#include "csrc/program/graph.h"

#include <algorithm>

namespace fatwood::program {

void Binding::list_values(std::vector<Slot>& out) const {
  if (form == Form::kTensor) {
    out.push_back(slot);
  }
  for (const Binding& item : items) {
    item.list_values(out);
  }
}

void Binding::list_bound_symbols(std::vector<Slot>& out) const {
  if (form == Form::kSymbol) {
    out.push_back(slot);
  }
  for (const Dimension& dimension : shape) {
    if (dimension.binds) {
      dimension.size.list_symbols(out);
    }
  }
  for (const Binding& item : items) {
    item.list_bound_symbols(out);
  }
}

void Binding::list_used_symbols(std::vector<Slot>& out) const {
  for (const Dimension& dimension : shape) {
    dimension.size.list_symbols(out);
  }
  for (const Binding& item : items) {
    item.list_used_symbols(out);
  }
}

std::vector<Slot> Node::values_read() const {
  std::vector<Slot> values;
  for (const Operand& argument : arguments) {
    argument.list_values(values);
  }
  return values;
}

std::vector<Slot> Node::values_defined() const {
  std::vector<Slot> values;
  for (const Binding& result : results) {
    result.list_values(values);
  }
  return values;
}

std::vector<Slot> Node::values_of(const std::vector<size_t>& argument_indices) const {
  std::vector<Slot> values;
  for (const size_t index : argument_indices) {
    arguments[index].list_values(values);
  }
  return values;
}

std::string place_of(const Node& node) {
  return node.source.empty() ? "" : " (" + node.source + ")";
}

bool Graph::follows_from_inputs(const Expression& expression) const {
  std::vector<Slot> used;
  expression.list_symbols(used);
  return std::ranges::all_of(used, [&](Slot symbol) { return symbol < input_symbols; });
}

}  // namespace fatwood::program
