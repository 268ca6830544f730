#include "csrc/executor/program.h"

#include <set>

#include "csrc/base/copy.h"
#include "csrc/kernels/unchanging.h"
#include "csrc/program/memories.h"
#include "csrc/program/turns.h"

namespace fatwood::executor {
namespace {

constexpr int64_t kMostPackedBytes = 1 << 30;

// Those that no node writes to, and that no other library's op gets to see.
TensorList unchanging(const program::Stored& stored, storage::Tensors found) {
  for (const auto& graph : stored.all) {
    const program::Memories memories(*graph);
    std::set<program::Slot> exposed;
    for (const program::Node& node : graph->stages[0].nodes) {
      if (node.op && !node.op->name.starts_with("aten::") && !node.code) {
        for (const program::Slot value : node.values_read()) {
          exposed.insert(memories.of(value));
        }
      }
    }
    for (const program::Weight& weight : graph->weights) {
      if (stored.changing.contains(weight.name) || exposed.contains(memories.of(weight.value))) {
        found.erase(weight.name);
      }
    }
  }
  TensorList tensors;
  for (const auto& [name, tensor] : found) {
    tensors.push_back(tensor);
  }
  return tensors;
}

}  // namespace

Program::Program(const program::Stored& stored, Device device) {
  const auto turn =
      stored.changing.empty() ? std::unique_lock<std::mutex>() : stored.turns->take(device);
  for (const auto& graph : stored.all) {
    const Executable& executable = executables.emplace_back(graph, device);
    for (const program::Weight& weight : graph->weights) {
      if (graph->stores(weight) && weight.role != program::Role::kState &&
          !tensors.contains(weight.name)) {
        const Tensor& given = stored.tensors.at(weight.name);
        const Device place = executable.device_of(weight);
        tensors[weight.name] = stored.changing.contains(weight.name)
                                   ? clone(given, given.type(), place)
                                   : moved_to(given, place);
      }
    }
  }
  sources = program::sources_of(tensors);
  if (stored.graph->kind == program::Kind::kInference && stored.graph->direct) {
    kernels::mark_unchanging(unchanging(stored, tensors), kMostPackedBytes);
  }
}

}  // namespace fatwood::executor
