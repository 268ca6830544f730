#include "csrc/training/artifact.h"

#include "csrc/program/adapter.h"

namespace fatwood::training {

using program::Role;
using storage::shown;

void refuse_mismatch(const std::string& path, const std::string& reason) {
  throw files::FormatError("Cannot load " + shown(path) + ". " + reason +
                           " Use files that were made together.");
}

std::unique_ptr<executor::Session> open_artifact(const std::string& path, program::Kind kind,
                                                 State& state, Device device, bool cuda_graph) {
  const program::Stored stored = program::load(path, kind);
  if (kind != program::Kind::kOptimizer) {
    storage::reading(path, [&] { program::check_base(*stored.graph, state.base); });
  }
  for (const program::Weight& weight : stored.graph->weights) {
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
  return storage::reading(
      path, [&] { return std::make_unique<executor::Session>(stored, device, cuda_graph); });
}

void bind_state(executor::Session& session, State& state) {
  session.bind([&](const program::Weight& weight) {
    return weight.role == Role::kMoment ? state.optimizer->moments.at(weight.name)
                                        : state.at(weight.name).data;
  });
}

}  // namespace fatwood::training
