#include "csrc/training/module.h"

#include <algorithm>
#include <utility>

#include "csrc/base/copy.h"
#include "csrc/profiler/span.h"
#include "csrc/training/inference.h"

namespace fatwood::training {
namespace {

using program::Kind;
using program::Role;
using storage::shown;
using Run = executor::Session::Run;

constexpr size_t kForward = 0;
constexpr size_t kBackward = 1;

// An odd factor gives each step other low bits, which are all that the CPU's generator reads.
uint64_t seed_of_step(const State& state) {
  return state.seed + static_cast<uint64_t>(state.train_steps) * 0x9e3779b97f4a7c15;
}

// The tensor itself if nothing else shares it, since it is going to be changed in place.
Tensor owned(Tensor tensor) {
  const bool is_ours = tensor.is_sole_owner() && tensor.form() == Tensor::Form::kPlain &&
                       tensor.is_contiguous() && tensor.memory()->bytes() == tensor.nbytes();
  return is_ours ? std::move(tensor) : clone(tensor);
}

// One that holds the values of them all.
Type common_type(const TensorList& tensors) {
  const auto any = [&](Types types) {
    return std::ranges::any_of(tensors,
                               [&](const Tensor& tensor) { return types.has(tensor.type()); });
  };
  if (!tensors.empty() &&
      std::ranges::count(tensors, tensors[0].type(), &Tensor::type) == std::ssize(tensors)) {
    return tensors[0].type();
  }
  const bool is_wide = any({Type::kFloat64, Type::kComplex128});
  return any(kComplex) ? (is_wide ? Type::kComplex128 : Type::kComplex64)
                       : (is_wide ? Type::kFloat64 : Type::kFloat32);
}

}  // namespace

Module::Module(const std::string& train_path, std::shared_ptr<Checkpoint> checkpoint,
               const std::string& eval_path, Device device, bool cuda_graph)
    : checkpoint_(std::move(checkpoint)), device_(device) {
  const auto state = checkpoint_->lock();
  train_ = open_artifact(train_path, Kind::kTraining, *state, device, cuda_graph);
  check_training_graph(train_path, *state);
  if (!eval_path.empty()) {
    eval_ = open_artifact(eval_path, Kind::kEvaluation, *state, device);
  }
  FATWOOD_CHECK_VALUE(!cuda_graph || has_loss(),
                      "A CUDA graph holds a whole step, so it needs artifacts with a loss.");

  state->place_on(device);
  bind_state(*train_, *state);
  if (eval_) {
    bind_state(*eval_, *state);
  }
  // The program decides what is trained, so a checkpoint can go on with other layers frozen.
  for (const program::Weight& weight : train_->graph().weights) {
    if (weight.role == Role::kParameter || weight.role == Role::kFrozen) {
      state->at(weight.name).use = weight.role == Role::kFrozen ? Use::kFrozen : Use::kParameter;
    }
  }
}

void Module::check_training_graph(const std::string& path, State& state) {
  const program::Graph& graph = train_->graph();
  const size_t needed = graph.weights.size() - train_->stored().tensors.size();
  if (needed != state.weights().size()) {
    refuse_mismatch(path, str("It has ", needed, " weights, and the checkpoint has ",
                              state.weights().size(), "."));
  }
  if (graph.scales_loss && graph.stages[kBackward].inputs.empty()) {
    refuse_mismatch(path, "It scales the loss, and takes no scale.");
  }
  for (const program::Output& output : graph.stages[kBackward].outputs) {
    gradient_owners_.push_back(output.of_input ? nullptr : state.find(output.name));
    if (!output.of_input && !gradient_owners_.back()) {
      refuse_mismatch(path, "It trains " + shown(output.name) + ", which the checkpoint lacks.");
    }
  }
}

executor::Session& Module::session_for(bool training) const {
  FATWOOD_CHECK_VALUE(training || eval_,
                      "This Module has no eval model. Create it with the path of ",
                      "eval_model.fw.");
  return training ? *train_ : *eval_;
}

bool Module::has_loss() const {
  const program::Graph& graph = train_->graph();
  return graph.stages[kBackward].inputs.size() == (graph.scales_loss ? 1 : 0);
}

TensorList Module::train_step(TensorList inputs) {
  const auto state = checkpoint_->lock();
  pending_.reset();
  input_gradients_.clear();
  if (state->resets_gradients) {
    state->drop_gradients();
  }
  recall_gradients();
  inputs = train_->placed(std::move(inputs));
  if (train_->uses_cuda_graph()) {
    return replay_step(*state, std::move(inputs));
  }
  // A backward pass that comes later must not see what the caller does to its tensors meanwhile.
  const bool waits = !has_loss();
  for (Tensor& input : std::span(inputs).first(waits ? inputs.size() : 0)) {
    input =
        input.defined() && input.form() != Tensor::Form::kOther ? clone_as_laid_out(input) : input;
  }
  Run run = train_->start(seed_of_step(*state));
  TensorList outputs;
  {
    const profiler::Scope span("forward");
    outputs = run.next(inputs);
  }
  ++state->train_steps;
  inputs.clear();
  if (waits) {
    for (Tensor& output : outputs) {
      output = owned(std::move(output));
    }
    pending_.emplace(Pending{std::move(run), state->revision});
  } else {
    add_loss_scale(*state, inputs);
    add_gradients(*state, run_backward(run, inputs), &run);
  }
  return outputs;
}

TensorList Module::replay_step(State& state, TensorList inputs) {
  const size_t count = inputs.size();
  add_loss_scale(state, inputs);
  const auto seed = train_->is_random() ? std::optional(seed_of_step(state)) : std::nullopt;
  TensorList all = train_->replay(inputs, seed, [&](std::span<const Tensor> given) {
    Run run = train_->start();
    TensorList results = run.next(given.first(count));
    for (Tensor& gradient : run_backward(run, given.subspan(count))) {
      results.push_back(std::move(gradient));
    }
    return results;
  });
  ++state.train_steps;
  const size_t returned = all.size() - gradient_owners_.size();
  add_gradients(state, TensorList(all.begin() + returned, all.end()), nullptr);
  all.resize(returned);
  for (Tensor& output : all) {
    output = clone_as_laid_out(output);
  }
  return all;
}

void Module::backward(TensorList output_gradients) {
  const auto state = checkpoint_->lock();
  FATWOOD_CHECK_VALUE(!has_loss(),
                      "These artifacts have a loss, so each training step has run its ",
                      "own backward pass. To supply the gradient, generate them with the loss ",
                      "LossType.External.");
  FATWOOD_CHECK_VALUE(pending_, "Each backward pass needs a training step before it.");
  FATWOOD_CHECK_VALUE(pending_->revision == state->revision,
                      "The parameters have changed since the ",
                      "training step. Run the step again before its backward pass.");
  const program::Stage& stage = train_->graph().stages[kBackward];
  const size_t needed = stage.inputs.size() - train_->graph().scales_loss;
  FATWOOD_CHECK_TYPE(output_gradients.size() == needed, "The backward pass takes ", needed,
                     " gradients, one for each output that has one, and was given ",
                     output_gradients.size(), ".");
  TensorList inputs = train_->placed(std::move(output_gradients), kBackward);
  add_loss_scale(*state, inputs);
  // After a wrong gradient the caller may try again. Once nodes run, the step is used up.
  pending_->run.check(inputs);
  Run run = std::move(pending_->run);
  pending_.reset();
  add_gradients(*state, run_backward(run, inputs), &run);
}

void Module::add_loss_scale(const State& state, TensorList& inputs) const {
  if (train_->graph().scales_loss) {
    inputs.push_back(full({}, state.loss_scale.value, Type::kFloat32, device_));
  }
}

// Each result is contiguous, and shares its memory with no other.
TensorList Module::run_backward(Run& run, std::span<const Tensor> inputs) const {
  const profiler::Scope span("backward");
  TensorList gradients = run.next(inputs);
  for (size_t i = 0; i < gradients.size(); ++i) {
    Tensor& gradient = gradients[i];
    const Weight* const owner = gradient_owners_[i];
    FATWOOD_CHECK(gradient.defined() && (!owner || (gradient.sizes() == owner->data.sizes() &&
                                                    gradient.type() == owner->data.type())),
                  "The program's gradient of ",
                  shown(train_->graph().stages[kBackward].outputs[i].name), " does not fit it.");
    if (!run.holds(gradient) || !gradient.is_contiguous()) {
      gradient = owned(std::move(gradient));
    }
  }
  return gradients;
}

// With no run, the gradients are a CUDA graph's.
void Module::add_gradients(State& state, TensorList gradients, const Run* run) {
  if (state.resets_gradients) {
    state.drop_gradients();
  }
  state.gradients_consumed = false;
  for (size_t i = 0; i < gradients.size(); ++i) {
    Weight* const owner = gradient_owners_[i];
    const bool is_lent = !run || run->holds(gradients[i]);
    if (!owner) {
      input_gradients_[train_->graph().stages[kBackward].outputs[i].name] =
          is_lent ? clone(gradients[i]) : gradients[i];
    } else if (owner->gradient.defined()) {
      add_to(owner->gradient, std::exchange(gradients[i], {}));
    } else {
      owner->gradient = std::move(gradients[i]);
      if (is_lent) {
        lent_.emplace_back(owner, owner->gradient.data());
      }
    }
  }
}

void Module::recall_gradients() {
  for (const auto& [owner, place] : lent_) {
    if (owner->gradient.defined() && owner->gradient.data() == place) {
      owner->gradient = clone(owner->gradient);
    }
  }
  lent_.clear();
}

TensorList Module::eval_step(TensorList inputs) {
  executor::Session& eval = session_for(false);
  const auto state = checkpoint_->lock();
  const profiler::Scope span("eval");
  TensorList outputs = eval.start().next(eval.placed(std::move(inputs)));
  outputs.resize(eval.graph().returned);
  return outputs;
}

void Module::lazy_reset_grad() { checkpoint_->lock()->resets_gradients = true; }

storage::Tensors Module::input_gradients() {
  const auto state = checkpoint_->lock();
  return input_gradients_;
}

std::vector<std::string> Module::input_names(bool training) const {
  std::vector<std::string> names;
  for (const program::Input& input : session_for(training).graph().stages[kForward].inputs) {
    names.push_back(input.name);
  }
  return names;
}

std::vector<std::string> Module::output_names(bool training) const {
  const program::Graph& graph = session_for(training).graph();
  std::vector<std::string> names;
  for (size_t i = 0; i < graph.returned; ++i) {
    names.push_back(graph.stages[kForward].outputs[i].name);
  }
  return names;
}

TensorList Module::parameters(bool trainable_only) const {
  TensorList chosen;
  for (size_t i = 0; i < train_->weights().size(); ++i) {
    const Role role = train_->graph().weights[i].role;
    if (role == Role::kParameter || (role == Role::kFrozen && !trainable_only)) {
      chosen.push_back(train_->weights()[i]);
    }
  }
  return chosen;
}

int64_t Module::parameters_size(bool trainable_only) const {
  int64_t size = 0;
  for (const Tensor& parameter : parameters(trainable_only)) {
    size += parameter.numel();
  }
  return size;
}

Tensor Module::flat_parameters(bool trainable_only) {
  const auto state = checkpoint_->lock();
  const TensorList parts = parameters(trainable_only);
  const Tensor flat = empty({parameters_size(trainable_only)}, common_type(parts));
  int64_t offset = 0;
  for (const Tensor& part : parts) {
    copy(flat.view(part.sizes(), {}, std::exchange(offset, offset + part.numel())), part);
  }
  return flat;
}

void Module::assign_flat_parameters(const Tensor& flat, bool trainable_only) {
  const int64_t size = parameters_size(trainable_only);
  FATWOOD_CHECK_VALUE(
      flat.dim() == 1 && flat.size(0) == size && (kFloats | kComplex).has(flat.type()),
      "The buffer must be ", size, " floating-point numbers in one dimension, for ",
      trainable_only ? "the trainable" : "all the", " parameters, and is ", describe(flat), ".");
  const auto state = checkpoint_->lock();
  const Tensor dense = contiguous(flat);
  int64_t offset = dense.offset();
  for (const Tensor& parameter : parameters(trainable_only)) {
    copy(parameter, dense.view(parameter.sizes(), {}, offset));
    offset += parameter.numel();
  }
  ++state->revision;
}

void Module::export_for_inference(const std::string& path,
                                  const std::vector<std::string>& outputs) {
  executor::Session& eval = session_for(false);
  const auto state = checkpoint_->lock();
  storage::Tensors weights;
  for (size_t i = 0; i < eval.weights().size(); ++i) {
    weights[eval.graph().weights[i].name] = eval.weights()[i];
  }
  program::save({inference_graph(eval.graph(), outputs), weights}, path);
}

}  // namespace fatwood::training
