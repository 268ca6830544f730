#include "csrc/training/optimizer.h"

#include <algorithm>
#include <cmath>
#include <set>

#include "csrc/base/copy.h"
#include "csrc/profiler/span.h"
#include "csrc/training/adamw_cpu.h"

namespace fatwood::training {
namespace {

using program::Role;
using storage::shown;

constexpr size_t kNorm = 0;

// More than any optimizer keeps. It bounds what a small file can have us allocate.
constexpr size_t kMaxMomentsPerParameter = 8;

void check_same_training(const std::string& path, const program::Graph& optimizer,
                         const program::Graph& training) {
  std::set<std::string> taken, made;
  for (const program::Input& input : optimizer.stages[kNorm].inputs) {
    taken.insert(input.name);
  }
  for (const program::Output& output : training.stages[1].outputs) {
    if (!output.of_input) {
      made.insert(output.name);
    }
  }
  if (taken != made) {
    refuse_mismatch(path, "It updates other parameters than the Module trains.");
  }
  if (optimizer.scales_loss != training.scales_loss ||
      (optimizer.scales_loss && optimizer.stages[kNorm].outputs.empty())) {
    refuse_mismatch(path, "It was made for another precision than the Module's.");
  }
}

}  // namespace

void check_rate(double rate) {
  FATWOOD_CHECK_VALUE(std::isfinite(rate) && rate >= 0, "The learning rate is ", rate,
                      ", and must be finite and at least 0.");
}

Optimizer::Optimizer(const std::string& path, const Module& module)
    : checkpoint_(module.checkpoint()) {
  const auto state = checkpoint_->lock();
  session_ = open_artifact(path, program::Kind::kOptimizer, *state, module.device());
  check_same_training(path, session_->graph(), module.training_graph());
  for (const program::Input& input : session_->graph().stages[kNorm].inputs) {
    trained_.push_back(&state->at(input.name));
  }
  adopt_state(path, *state);
  bind_state(*session_, *state);
}

// A moment is named KIND/PARAMETER, and is shaped like that parameter.
void Optimizer::adopt_state(const std::string& path, State& state) {
  std::map<std::string, const Weight*> owners;
  for (const program::Weight& moment : session_->graph().weights) {
    if (moment.role == Role::kMoment) {
      const Weight* owner = state.find(moment.name.substr(moment.name.find('/') + 1));
      if (!owner || owners.size() >= kMaxMomentsPerParameter * trained_.size()) {
        refuse_mismatch(path, "Its moment " + shown(moment.name) + " belongs to no parameter.");
      }
      storage::reading(path, [&] { program::check_fits(moment, owner->data, "the checkpoint"); });
      owners[moment.name] = owner;
    }
  }

  if (!state.optimizer) {
    const double rate = session_->graph().learning_rate;
    check_rate(rate);
    storage::Tensors moments;
    for (const auto& [name, owner] : owners) {
      moments[name] = full(owner->data.sizes(), 0, owner->data.type(), owner->data.device());
    }
    state.optimizer = {0, rate, std::move(moments)};
  }
  const auto fits = [](const auto& held, const auto& owner) {
    return held.first == owner.first && held.second.sizes() == owner.second->data.sizes() &&
           held.second.type() == owner.second->data.type();
  };
  if (!std::ranges::equal(state.optimizer->moments, owners, fits)) {
    throw files::FormatError("Cannot load " + shown(path) +
                             ". The checkpoint has the state of another optimizer, or of other "
                             "parameters. To change either, save it without that state.");
  }
}

void Optimizer::step() {
  const auto state = checkpoint_->lock();
  refuse_capture(session_->device());
  const profiler::Scope span("optimizer");
  TensorList gradients;
  gradients.reserve(trained_.size());
  for (const Weight* weight : trained_) {
    FATWOOD_CHECK_VALUE(weight->gradient.defined(), shown(weight->name),
                        " has no gradient yet. Run ",
                        "a training step, with its backward pass, before the optimizer's.");
    gradients.emplace_back(weight->gradient);
  }

  executor::Session::Run run = session_->start();
  const TensorList norm = run.next(gradients);
  state->gradients_consumed = true;
  if (session_->graph().scales_loss) {
    const bool is_finite = std::isfinite(item(norm[0]).real());
    state->loss_scale.update(is_finite);
    if (!is_finite) {
      return;
    }
  }
  OptimizerState& own = *state->optimizer;
  const Scalar numbers[] = {own.learning_rate, own.step + 1};
  run.next({{}, numbers});
  ++own.step;
  ++state->revision;
}

int64_t Optimizer::steps_taken() { return checkpoint_->lock()->optimizer->step; }

double Optimizer::learning_rate() { return checkpoint_->lock()->optimizer->learning_rate; }

void Optimizer::set_learning_rate(double rate) {
  check_rate(rate);
  checkpoint_->lock()->optimizer->learning_rate = rate;
}

}  // namespace fatwood::training
