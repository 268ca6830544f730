#include "csrc/program/parts.h"

#include <algorithm>
#include <iterator>

#include "csrc/base/errors.h"

namespace fatwood::program {

Stored with_backward_in_parts(const Stored& stored, std::span<const size_t> ends,
                              std::span<const size_t> parts) {
  Graph graph = stored.graph->rewritten(stored.graph->text);
  Stage whole = std::move(graph.stages.back());
  graph.stages.pop_back();
  FATWOOD_CHECK_VALUE(graph.kind == Kind::kTraining && std::ranges::is_sorted(ends) &&
                          !ends.empty() && ends.back() == whole.nodes.size() &&
                          parts.size() == whole.outputs.size(),
                      "The parts are not those of the program's backward pass.");
  size_t begin = 0;
  for (const size_t end : ends) {
    Stage& part = graph.stages.emplace_back();
    part.name = whole.name;
    std::move(whole.nodes.begin() + begin, whole.nodes.begin() + end,
              std::back_inserter(part.nodes));
    begin = end;
  }
  graph.stages[1].inputs = std::move(whole.inputs);
  for (size_t i = 0; i < parts.size(); ++i) {
    graph.stages.at(1 + parts[i]).outputs.push_back(whole.outputs[i]);
  }
  return Stored(std::move(graph), stored.tensors);
}

}  // namespace fatwood::program
