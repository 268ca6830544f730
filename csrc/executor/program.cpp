#include "csrc/executor/program.h"

namespace fatwood::executor {

Program::Program(program::Stored stored, c10::Device device)
    : stored_(std::move(stored)), executable_(stored_.graph, device) {
  for (const program::Weight& weight : stored_.graph->weights) {
    at::Tensor& tensor = stored_.tensors.at(weight.name);
    tensor = tensor.to(executable_.device_of(weight));
    weights_.push_back(tensor);
  }
}

std::vector<at::Tensor> Program::run(c10::ArrayRef<c10::IValue> inputs) const {
  program::Frame frame = executable_.start(weights_);
  return executable_.run(0, frame, inputs);
}

}  // namespace fatwood::executor
