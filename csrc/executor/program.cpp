#include "csrc/executor/program.h"

#include <set>

#include "csrc/kernels/packed.h"
#include "csrc/program/memories.h"

namespace fatwood::executor {
namespace {

constexpr int64_t kMostPackedBytes = 512 << 20;

// Those that no node writes to, and that no caller gets to see.
std::vector<at::Tensor> unchanging(const program::Graph& graph,
                                   const std::vector<at::Tensor>& weights) {
  const program::Memories memories(graph);
  std::set<program::Slot> exposed;
  for (const program::Node& node : graph.stages[0].nodes) {
    if (node.op) {
      const bool is_known = node.op->name.starts_with("aten::") || node.code;
      for (const program::Slot value :
           is_known ? node.values_of(node.op->written) : node.values_read()) {
        exposed.insert(memories.of(value));
      }
    }
  }
  for (const program::Output& output : graph.stages[0].outputs) {
    exposed.insert(memories.of(output.value));
  }
  std::vector<at::Tensor> found;
  for (size_t i = 0; i < weights.size(); ++i) {
    if (!exposed.contains(memories.of(graph.weights[i].value))) {
      found.push_back(weights[i]);
    }
  }
  return found;
}

}  // namespace

Program::Program(program::Stored stored, c10::Device device, bool cuda_graph)
    : stored_(std::move(stored)), executable_(stored_.graph, device) {
  for (const program::Weight& weight : stored_.graph->weights) {
    at::Tensor& tensor = stored_.tensors.at(weight.name);
    tensor = tensor.to(executable_.device_of(weight));
    weights_.push_back(tensor);
  }
  if (stored_.graph->direct) {
    kernels::mark_unchanging(unchanging(*stored_.graph, weights_), kMostPackedBytes);
  }
  if (cuda_graph) {
    executable_.check_replayable();
    replays_.emplace();
  }
}

std::vector<c10::IValue> Program::placed(std::vector<at::Tensor> inputs) const {
  const std::vector<program::Input>& wanted = stored_.graph->stages[0].inputs;
  std::vector<c10::IValue> values;
  values.reserve(inputs.size());
  for (at::Tensor& input : inputs) {
    const bool on_host = values.size() < wanted.size() && wanted[values.size()].on_host;
    const c10::Device place = on_host ? c10::Device(c10::kCPU) : device();
    values.emplace_back(input.device() == place ? std::move(input) : input.to(place));
  }
  return values;
}

std::vector<at::Tensor> Program::run(c10::ArrayRef<c10::IValue> inputs) const {
  const auto forward = [this](c10::ArrayRef<c10::IValue> given) {
    return executable_.run(0, *executable_.start(weights_), given);
  };
  if (!replays_) {
    return forward(inputs);
  }
  const std::lock_guard lock(replays_mutex_);
  std::vector<at::Tensor> outputs = replays_->run(inputs, device(), forward);
  for (at::Tensor& output : outputs) {
    output = output.clone();
  }
  return outputs;
}

}  // namespace fatwood::executor
