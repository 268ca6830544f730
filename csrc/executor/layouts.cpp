#include "csrc/executor/layouts.h"

#include <algorithm>

#include "csrc/base/copy.h"
#include "csrc/kernels/registry.h"
#include "ops/table.h"

namespace fatwood::executor {
namespace {

using program::Node;
using program::Slot;

std::string_view layout_rule(const Node& node) {
  const std::span table(ops::kLayouts, ops::kLayoutCount);
  const auto row = std::ranges::find(table, node.op->base_name(), &ops::Layout::name);
  return row == table.end() ? "" : row->layout;
}

// A draw fills memory in order, and another library's op may assume what it saw in eager torch.
bool depends_on_strides(const Node& node) {
  const program::Operator& op = *node.op;
  return op.is_random || op.hides_effects || op.name.starts_with("aten::view") ||
         op.name.find("stride") != op.name.npos ||
         !(op.name.starts_with("aten::") || kernels::core_kernels().contains(op.name));
}

// A gradient of weights is laid out like them, whatever the images are.
std::vector<Slot> heirs_of(const Node& node) {
  std::vector<Slot> values;
  for (size_t i = 0; i < node.results.size(); ++i) {
    if (i == 0 || node.op->name != "aten::convolution_backward") {
      node.results[i].list_values(values);
    }
  }
  return values;
}

}  // namespace

Layouts::Layouts(const program::Graph& graph) : graph_(graph), memories_(graph) {
  std::vector<const Node*> nodes;
  for (const program::Stage& stage : graph.stages) {
    for (const Node& node : stage.nodes) {
      node.op ? nodes.push_back(&node) : void();
    }
  }
  if (std::ranges::none_of(
          nodes, [](const Node* node) { return node->op->name.ends_with("convolution"); })) {
    return;
  }
  is_seen_.resize(graph.value_count);
  const auto see = [&](const std::vector<Slot>& values) {
    for (const Slot value : values) {
      is_seen_[memories_.of(value)] = true;
    }
  };
  std::vector<bool> has_views(graph.value_count);
  for (Slot value = 0; value < graph.value_count; ++value) {
    has_views[memories_.of(value)] = has_views[memories_.of(value)] || memories_.of(value) != value;
  }
  for (const program::Stage& stage : graph.stages) {
    for (const program::Output& output : stage.outputs) {
      see({output.value});
    }
  }
  for (const Node* node : nodes) {
    // Strides decide whether a reshape copies, and so whether a write reaches its source.
    for (const Slot value : node->values_of(node->op->written)) {
      has_views[memories_.of(value)] ? see({value}) : void();
    }
    depends_on_strides(*node) ? see(node->values_read()) : void();
  }
  for (auto node = nodes.rbegin(); node != nodes.rend(); ++node) {
    passes_on_strides(**node) ? see((*node)->values_read()) : void();
  }
}

bool Layouts::passes_on_strides(const Node& node) const {
  const auto is_seen = [&](Slot value) {
    return is_seen_[memories_.of(value)] &&
           (graph_.forms[value].rank > 1 || !node.op->viewed.empty());
  };
  return std::ranges::any_of(heirs_of(node), is_seen) && layout_rule(node) != "own";
}

Freedom Layouts::freedom_of(const Node& node) const {
  if (is_seen_.empty() || !node.op) {
    return Freedom::kNone;
  }
  return depends_on_strides(node)           ? Freedom::kTorchs
         : !passes_on_strides(node)         ? Freedom::kAny
         : layout_rule(node) == "following" ? Freedom::kFollowing
                                            : Freedom::kTorchs;
}

bool Turned::are_row_major_in_torch(std::span<const Slot> values,
                                    const program::Frame& frame) const {
  return std::ranges::all_of(
      values, [&](Slot value) { return is_turned_[value] || frame.values[value].is_contiguous(); });
}

bool Turned::prepare(Freedom freedom, std::span<const Slot> read, program::Frame& frame) {
  if (freedom == Freedom::kAny ||
      (freedom == Freedom::kFollowing && are_row_major_in_torch(read, frame))) {
    return true;
  }
  for (const Slot value : read) {
    restore(value, frame);
  }
  return false;
}

void Turned::note(std::span<const Slot> made, const program::Frame& frame) {
  for (const Slot value : made) {
    const Tensor& tensor = frame.values[value];
    is_turned_[value] =
        tensor.is_plain() && tensor.strides() != Ints(contiguous_strides(tensor.sizes()));
  }
}

// It has no views, since the op that makes one restores it first.
void Turned::restore(Slot value, program::Frame& frame) {
  if (is_turned_[value]) {
    Tensor& tensor = frame.values[value];
    tensor =
        tensor.is_contiguous() ? tensor.view(tensor.sizes(), {}, tensor.offset()) : clone(tensor);
    is_turned_[value] = false;
  }
}

}  // namespace fatwood::executor
