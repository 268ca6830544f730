#include "csrc/executor/program.h"

#include <algorithm>
#include <set>

#include "csrc/executor/errors.h"
#include "csrc/executor/replayable.h"
#include "csrc/kernels/packed.h"
#include "csrc/program/memories.h"
#include "csrc/program/turns.h"

namespace fatwood::executor {
namespace {

constexpr int64_t kMostPackedBytes = 512 << 20;

// Those that no node writes to, and that no other library's op gets to see.
std::vector<at::Tensor> unchanging(const program::Stored& stored) {
  storage::Tensors found = stored.tensors;
  for (const auto& graph : stored.graphs) {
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
  std::vector<at::Tensor> tensors;
  for (const auto& [name, tensor] : found) {
    tensors.push_back(tensor);
  }
  return tensors;
}

}  // namespace

Program::Program(program::Stored stored, c10::Device device, bool cuda_graph)
    : stored_(std::move(stored)) {
  for (const auto& graph : stored_.graphs) {
    Alternative& alternative = alternatives_.emplace_back(graph, device);
    for (const program::Weight& weight : graph->weights) {
      at::Tensor& tensor = stored_.tensors.at(weight.name);
      tensor = tensor.to(alternative.executable.device_of(weight));
      alternative.weights.push_back(tensor);
    }
    if (cuda_graph) {
      check_replayable(alternative.executable);
    }
  }
  if (stored_.graph->direct) {
    kernels::mark_unchanging(unchanging(stored_), kMostPackedBytes);
  }
  if (cuda_graph) {
    replays_.emplace();
  }
}

bool Program::accepts(c10::ArrayRef<c10::IValue> inputs) const {
  return std::ranges::any_of(alternatives_, [&](const Alternative& alternative) {
    return alternative.executable.accepts(inputs);
  });
}

std::vector<at::Tensor> Program::run_first_that_holds(c10::ArrayRef<c10::IValue> inputs) const {
  if (alternatives_.size() == 1) {
    return alternatives_[0].run(inputs);
  }
  // An exception costs microseconds, so graphs for other shapes are asked why only at the end.
  std::vector<std::string> reasons(alternatives_.size());
  for (const bool explains : {false, true}) {
    for (size_t i = 0; i < alternatives_.size(); ++i) {
      if (explains ? reasons[i].empty() : alternatives_[i].executable.accepts(inputs)) {
        try {
          return alternatives_[i].run(inputs);
        } catch (const GuardError& error) {
          reasons[i] = error.reason();
        }
      }
    }
  }
  std::string text = c10::str("None of the program's ", reasons.size(), " graphs takes this call. ",
                              "Change the inputs, or export the model with such an example.");
  for (size_t i = 0; i < reasons.size(); ++i) {
    text += c10::str("\n  Graph ", i + 1, ": ", reasons[i]);
  }
  throw GuardError(text);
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
    return run_first_that_holds(given);
  };
  const auto turn =
      writes_weights() ? stored_.turns->take(device()) : std::unique_lock<std::mutex>();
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
