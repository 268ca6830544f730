#include "csrc/program/memories.h"

#include <numeric>

namespace fatwood::program {

Memories::Memories(const Graph& graph) : roots_(graph.value_count) {
  std::iota(roots_.begin(), roots_.end(), 0);
  const auto find = [&](Slot value) {
    while (roots_[value] != value) {
      value = roots_[value] = roots_[roots_[value]];
    }
    return value;
  };
  for (const Stage& stage : graph.stages) {
    for (const Node& node : stage.nodes) {
      std::vector<Slot> values = node.op ? node.values_of(node.op->viewed) : std::vector<Slot>();
      const std::vector<Slot> results = values.empty() ? values : node.values_defined();
      values.insert(values.end(), results.begin(), results.end());
      for (size_t i = 1; !results.empty() && i < values.size(); ++i) {
        const Slot a = find(values[0]), b = find(values[i]);
        roots_[std::max(a, b)] = std::min(a, b);
      }
    }
  }
  for (Slot value = 0; value < roots_.size(); ++value) {
    roots_[value] = find(value);
  }
}

}  // namespace fatwood::program
