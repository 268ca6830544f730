#include "csrc/executor/shapes.h"

#include <algorithm>

#include "csrc/executor/errors.h"

namespace fatwood::executor {
namespace {

using program::Binding;
using program::Frame;
using program::Slot;

// A symbol that the run has yet to find still has an older value, and does not count.
bool has_small_size(const program::Graph& graph, const Binding& binding, const Frame& frame) {
  std::vector<Slot> used;
  binding.list_used_symbols(used);
  const auto is_small = [](const Scalar& symbol) { return symbol.real() < 2; };
  return std::ranges::any_of(std::span(frame.symbols).first(graph.input_symbols), is_small) ||
         std::ranges::any_of(used, [&](Slot symbol) { return is_small(frame.symbols[symbol]); });
}

void check(const program::Graph& graph, const program::Operator& op, const Binding& binding,
           bool is_first, const Frame& frame) {
  for (const Binding& item : binding.items) {
    check(graph, op, item, is_first, frame);
  }
  if (binding.form != Binding::Form::kTensor || !frame.values[binding.slot].defined()) {
    return;
  }
  const Tensor& tensor = frame.values[binding.slot];
  Sizes expected;
  for (const program::Dimension& dimension : binding.shape) {
    expected.push_back(dimension.size.evaluate(frame.symbols).integer());
  }
  if (tensor.sizes() == Ints(expected)) {
    return;
  }
  // Later results are often a kernel's own notes for its backward pass, whose shapes differ between
  // devices, and from what tracing says.
  const bool is_small = has_small_size(graph, binding, frame);
  const bool is_same_rank = tensor.dim() == std::ssize(expected);
  std::vector<Slot> used;
  binding.list_used_symbols(used);
  if (op.squeezes ||
      (is_same_rank && (is_first || (is_small && tensor.numel() > 0 && !used.empty())))) {
    throw GuardError(str(is_small ? "With a size of 0 or 1" : "With these sizes",
                         ", the model makes a tensor of shape ", tensor.sizes(),
                         " where the program has ", Ints(expected), "."),
                     op.squeezes
                         ? "Export it for that size alone, or name the dimensions that it squeezes."
                         : "Export it with such an example.");
  }
}

}  // namespace

void check_shapes(const program::Graph& graph, const program::Node& node, const Frame& frame) {
  for (size_t i = 0; i < node.results.size(); ++i) {
    check(graph, *node.op, node.results[i], i == 0, frame);
  }
}

}  // namespace fatwood::executor
