#include "csrc/training/bound_program.h"

namespace fatwood::training {

using program::Role;
using storage::shown;

void refuse_mismatch(const std::string& path, const std::string& reason) {
  throw files::FormatError("Cannot load " + shown(path) + ". " + reason +
                           " Use files that were made together.");
}

BoundProgram::BoundProgram(const std::string& path, program::Kind kind, State& state,
                           c10::Device device)
    : stored(program::load(path, kind)), executable(stored.graph, device) {
  for (const program::Weight& weight : graph().weights) {
    if (weight.role == Role::kConstant ||
        (weight.role == Role::kMoment && kind == program::Kind::kOptimizer)) {
      continue;
    }
    const Weight* held = state.find(weight.name);
    if (!held || weight.role == Role::kMoment) {
      refuse_mismatch(path, "It needs " + shown(weight.name) + ", which the checkpoint lacks.");
    }
    storage::reading(path, [&] { program::check_fits(weight, held->data, "the checkpoint"); });
  }
}

void BoundProgram::bind(State& state) {
  for (const program::Weight& weight : graph().weights) {
    if (weight.role == Role::kConstant) {
      at::Tensor& constant = stored.tensors.at(weight.name);
      weights.push_back(constant = constant.to(executable.device_of(weight)));
    } else if (weight.role == Role::kMoment) {
      weights.push_back(state.optimizer->moments.at(weight.name));
    } else {
      weights.push_back(state.at(weight.name).data);
    }
  }
}

}  // namespace fatwood::training
