#include "csrc/program/effects.h"

#include <algorithm>

#include "csrc/program/memories.h"

namespace fatwood::program {
namespace {

bool is_foreign(const Operator& op) {
  return !op.name.starts_with("aten::") && !op.name.starts_with("fatwood::");
}

// Whether one of torch's ops has an argument of that name which is always 0 or false.
bool is_off(const Node& node, std::string_view name) {
  const auto index = node.op->index_of(name);
  if (!index || is_foreign(*node.op)) {
    return false;
  }
  const kernels::Argument& value = node.arguments[*index].constant();
  return value.is_number() && value.real() == 0;
}

bool draws(const Node& node) {
  return node.op->is_random && !is_off(node, "dropout_p") && !is_off(node, "dropout") &&
         !is_off(node, "train") && !is_off(node, "training");
}

}  // namespace

Effects::Effects(const Graph& graph)
    : is_written_(graph.value_count), first_lasting_(graph.stages[0].nodes.size()) {
  const Memories memories(graph);
  std::vector<bool> is_given(graph.value_count), is_buffer(graph.value_count);
  for (const Weight& weight : graph.weights) {
    is_given[memories.of(weight.value)] = true;
    if (weight.role == Role::kBuffer) {
      is_buffer[memories.of(weight.value)] = true;
    }
  }
  for (const Input& input : graph.stages[0].inputs) {
    if (input.form == Binding::Form::kTensor) {
      is_given[memories.of(input.slot)] = true;
    }
  }

  size_t time = 0;
  for (const Stage& stage : graph.stages) {
    for (const Node& node : stage.nodes) {
      if (node.op) {
        const bool keeps_statistics =
            node.op->name.find("batch_norm") != std::string::npos && is_off(node, "training");
        std::vector<Slot> written =
            keeps_statistics ? std::vector<Slot>() : node.values_of(node.op->written);
        // Libraries keep their state in buffers, and often do not declare that they change them.
        for (const Slot value : is_foreign(*node.op) ? node.values_read() : std::vector<Slot>()) {
          if (node.op->hides_effects || is_buffer[memories.of(value)]) {
            written.push_back(value);
          }
        }
        bool lasts = draws(node) || node.op->hides_effects;
        for (const Slot value : written) {
          is_written_[memories.of(value)] = true;
          lasts |= is_given[memories.of(value)];
        }
        first_lasting_ = lasts ? std::min(first_lasting_, time) : first_lasting_;
      }
      ++time;
    }
  }
  for (Slot value = 0; value < graph.value_count; ++value) {
    is_written_[value] = is_written_[memories.of(value)];
  }
}

}  // namespace fatwood::program
