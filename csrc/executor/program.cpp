#include "csrc/executor/program.h"

namespace fatwood::executor {

Program::Program(program::Stored stored, c10::Device device, bool cuda_graph)
    : stored_(std::move(stored)), executable_(stored_.graph, device) {
  for (const program::Weight& weight : stored_.graph->weights) {
    at::Tensor& tensor = stored_.tensors.at(weight.name);
    tensor = tensor.to(executable_.device_of(weight));
    weights_.push_back(tensor);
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
