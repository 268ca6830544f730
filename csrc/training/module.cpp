#include "csrc/training/module.h"

#include <ATen/ops/cat.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/full.h>

#include <algorithm>

#include "csrc/executor/inputs.h"
#include "csrc/executor/random.h"
#include "csrc/executor/replayable.h"
#include "csrc/profiler/span.h"
#include "csrc/storage/types.h"
#include "csrc/training/inference.h"

namespace fatwood::training {
namespace {

using program::Kind;
using program::Role;
using storage::shown;

constexpr size_t kForward = 0;
constexpr size_t kBackward = 1;

// An odd factor gives each step other low bits, which are all that the CPU's generator reads.
uint64_t seed_of_step(const State& state) {
  return state.seed + static_cast<uint64_t>(state.train_steps) * 0x9e3779b97f4a7c15;
}

// The tensor itself if nothing else shares it, since it is going to be changed in place.
at::Tensor owned(at::Tensor tensor) {
  const bool is_ours = tensor.use_count() == 1 && tensor.storage().use_count() == 1 &&
                       tensor.is_contiguous() && tensor.storage().nbytes() == tensor.nbytes() &&
                       !tensor.is_conj() && !tensor.is_neg();
  return is_ours ? std::move(tensor) : tensor.clone(at::MemoryFormat::Contiguous);
}

}  // namespace

Module::Module(const std::string& train_path, std::shared_ptr<Checkpoint> checkpoint,
               const std::string& eval_path, c10::Device device, bool cuda_graph)
    : checkpoint_(std::move(checkpoint)), device_(device) {
  const auto state = checkpoint_->lock();
  train_.emplace(train_path, Kind::kTraining, *state, device);
  check_training_graph(train_path, *state);
  if (!eval_path.empty()) {
    eval_.emplace(eval_path, Kind::kEvaluation, *state, device);
  }

  if (cuda_graph) {
    executor::check_replayable(train_->executable);
    TORCH_CHECK_VALUE(has_loss(),
                      "A CUDA graph holds a whole step, so it needs artifacts with a loss.");
    replays_.emplace();
  }

  state->place_on(device);
  train_->bind(*state);
  if (eval_) {
    eval_->bind(*state);
  }
  // The program decides what is trained, so a checkpoint can go on with other layers frozen.
  for (const program::Weight& weight : train_->graph().weights) {
    if (weight.role == Role::kParameter || weight.role == Role::kFrozen) {
      state->at(weight.name).use = weight.role == Role::kFrozen ? Use::kFrozen : Use::kParameter;
    }
  }
  if (train_->executable.is_random()) {
    generator_ = executor::make_generator(device, 0);
  }
}

void Module::check_training_graph(const std::string& path, State& state) {
  const program::Graph& graph = train_->graph();
  const size_t needed = graph.weights.size() - train_->stored.tensors.size();
  if (needed != state.weights().size()) {
    refuse_mismatch(path, c10::str("It has ", needed, " weights, and the checkpoint has ",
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

const BoundProgram& Module::program_for(bool training) const {
  TORCH_CHECK_VALUE(training || eval_, "This Module has no eval model. Create it with the path of ",
                    "eval_model.fw.");
  return training ? *train_ : *eval_;
}

bool Module::has_loss() const {
  const program::Graph& graph = train_->graph();
  return graph.stages[kBackward].inputs.size() == (graph.scales_loss ? 1 : 0);
}

std::vector<c10::IValue> Module::placed(const program::Stage& stage, TensorList inputs,
                                        bool copy) const {
  std::vector<c10::IValue> values;
  values.reserve(inputs.size() + 1);
  for (at::Tensor& input : inputs) {
    const bool on_host = values.size() < stage.inputs.size() && stage.inputs[values.size()].on_host;
    const c10::Device device = on_host ? c10::Device(c10::kCPU) : device_;
    if (copy || input.device() != device) {
      input = input.to(device, input.scalar_type(), false, true);
    }
    values.emplace_back(input.requires_grad() ? input.detach() : std::move(input));
  }
  return values;
}

TensorList Module::train_step(TensorList inputs) {
  const auto state = checkpoint_->lock();
  const executor::PlainDispatch plain;
  pending_.reset();
  input_gradients_.clear();
  if (state->resets_gradients) {
    state->drop_gradients();
  }
  recall_gradients();
  if (generator_) {
    generator_->set_current_seed(seed_of_step(*state));
  }

  // A backward pass that comes later must not see what the caller does to its tensors meanwhile.
  const bool waits = !has_loss();
  std::vector<c10::IValue> values =
      placed(train_->graph().stages[kForward], std::move(inputs), waits);
  if (replays_) {
    return replay_step(*state, std::move(values));
  }
  executor::Executable::Run run = train_->executable.start(train_->weights);
  TensorList outputs;
  {
    const profiler::Scope span("forward");
    outputs = train_->executable.run(kForward, *run, values, generator_);
  }
  ++state->train_steps;
  values.clear();
  if (waits) {
    for (at::Tensor& output : outputs) {
      output = owned(std::move(output));
    }
    pending_ = {std::move(run), state->revision};
  } else {
    add_loss_scale(*state, values);
    add_gradients(*state, run_backward(*run, values, generator_), run.get());
  }
  return outputs;
}

TensorList Module::replay_step(State& state, std::vector<c10::IValue> inputs) {
  const size_t count = inputs.size();
  add_loss_scale(state, inputs);
  // A graph draws from the default generator, whose seed and offset each replay reads anew.
  std::optional<executor::GeneratorLoan> loan;
  if (generator_) {
    loan.emplace(*generator_);
  }
  TensorList all = replays_->run(inputs, device_, [&](c10::ArrayRef<c10::IValue> given) {
    const executor::Executable::Run run = train_->executable.start(train_->weights);
    TensorList results = train_->executable.run(kForward, *run, given.slice(0, count));
    for (at::Tensor& gradient : run_backward(*run, given.slice(count), {})) {
      results.push_back(std::move(gradient));
    }
    return results;
  });
  ++state.train_steps;
  const size_t returned = all.size() - gradient_owners_.size();
  add_gradients(state, TensorList(all.begin() + returned, all.end()), nullptr);
  all.resize(returned);
  for (at::Tensor& output : all) {
    output = output.clone();
  }
  return all;
}

void Module::backward(TensorList output_gradients) {
  const auto state = checkpoint_->lock();
  const executor::PlainDispatch plain;
  TORCH_CHECK_VALUE(!has_loss(), "These artifacts have a loss, so each training step has run its ",
                    "own backward pass. To supply the gradient, generate them with the loss ",
                    "LossType.External.");
  TORCH_CHECK_VALUE(pending_, "Each backward pass needs a training step before it.");
  TORCH_CHECK_VALUE(pending_->revision == state->revision, "The parameters have changed since the ",
                    "training step. Run the step again before its backward pass.");
  const program::Stage& stage = train_->graph().stages[kBackward];
  const size_t needed = stage.inputs.size() - train_->graph().scales_loss;
  TORCH_CHECK_TYPE(output_gradients.size() == needed, "The backward pass takes ", needed,
                   " gradients, one for each output that has one, and was given ",
                   output_gradients.size(), ".");
  std::vector<c10::IValue> inputs = placed(stage, std::move(output_gradients), false);
  add_loss_scale(*state, inputs);
  // After a wrong gradient the caller may try again. Once nodes run, the step is used up.
  executor::bind_inputs(train_->graph(), stage, inputs, pending_->run->frame);
  const executor::Executable::Run run = std::move(pending_->run);
  pending_.reset();
  add_gradients(*state, run_backward(*run, inputs, generator_), run.get());
}

void Module::add_loss_scale(const State& state, std::vector<c10::IValue>& inputs) const {
  if (train_->graph().scales_loss) {
    inputs.emplace_back(
        at::full({}, state.loss_scale.value, at::dtype(at::kFloat).device(device_)));
  }
}

// Each result is contiguous, and shares its memory with no other.
TensorList Module::run_backward(executor::Workspace& workspace, c10::ArrayRef<c10::IValue> inputs,
                                const std::optional<at::Generator>& generator) const {
  const profiler::Scope span("backward");
  TensorList gradients = train_->executable.run(kBackward, workspace, inputs, generator);
  for (size_t i = 0; i < gradients.size(); ++i) {
    at::Tensor& gradient = gradients[i];
    const Weight* const owner = gradient_owners_[i];
    TORCH_CHECK(gradient.defined() && (!owner || (gradient.sizes() == owner->data.sizes() &&
                                                  gradient.dtype() == owner->data.dtype())),
                "The program's gradient of ",
                shown(train_->graph().stages[kBackward].outputs[i].name), " does not fit it.");
    if (!workspace.holds(gradient) || !gradient.is_contiguous()) {
      gradient = owned(std::move(gradient));
    }
  }
  return gradients;
}

// With no workspace, the gradients are a CUDA graph's.
void Module::add_gradients(State& state, TensorList gradients,
                           const executor::Workspace* workspace) {
  if (state.resets_gradients) {
    state.drop_gradients();
  }
  state.gradients_consumed = false;
  for (size_t i = 0; i < gradients.size(); ++i) {
    Weight* const owner = gradient_owners_[i];
    const bool is_lent = !workspace || workspace->holds(gradients[i]);
    if (!owner) {
      input_gradients_[train_->graph().stages[kBackward].outputs[i].name] =
          is_lent ? gradients[i].clone() : gradients[i];
    } else if (owner->gradient.defined()) {
      owner->gradient.add_(std::exchange(gradients[i], {}));
    } else {
      owner->gradient = gradients[i];
      if (is_lent) {
        lent_.emplace_back(owner, gradients[i]);
      }
    }
  }
}

void Module::recall_gradients() {
  for (const auto& [owner, gradient] : lent_) {
    if (owner->gradient.is_same(gradient)) {
      owner->gradient = gradient.clone();
    }
  }
  lent_.clear();
}

TensorList Module::eval_step(TensorList inputs) {
  const BoundProgram& eval = program_for(false);
  const auto state = checkpoint_->lock();
  const executor::PlainDispatch plain;
  const profiler::Scope span("eval");
  TensorList outputs =
      eval.executable.run(kForward, *eval.executable.start(eval.weights),
                          placed(eval.graph().stages[kForward], std::move(inputs), false));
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
  for (const program::Input& input : program_for(training).graph().stages[kForward].inputs) {
    names.push_back(input.name);
  }
  return names;
}

std::vector<std::string> Module::output_names(bool training) const {
  const program::Graph& graph = program_for(training).graph();
  std::vector<std::string> names;
  for (size_t i = 0; i < graph.returned; ++i) {
    names.push_back(graph.stages[kForward].outputs[i].name);
  }
  return names;
}

TensorList Module::parameters(bool trainable_only) const {
  TensorList chosen;
  for (size_t i = 0; i < train_->weights.size(); ++i) {
    const Role role = train_->graph().weights[i].role;
    if (role == Role::kParameter || (role == Role::kFrozen && !trainable_only)) {
      chosen.push_back(train_->weights[i]);
    }
  }
  return chosen;
}

int64_t Module::parameters_size(bool trainable_only) const {
  int64_t size = 0;
  for (const at::Tensor& parameter : parameters(trainable_only)) {
    size += parameter.numel();
  }
  return size;
}

at::Tensor Module::flat_parameters(bool trainable_only) {
  const auto state = checkpoint_->lock();
  TensorList parts = parameters(trainable_only);
  for (at::Tensor& part : parts) {
    part = part.flatten();
  }
  return parts.empty() ? at::empty(0) : at::cat(parts).cpu();
}

void Module::assign_flat_parameters(const at::Tensor& flat, bool trainable_only) {
  const int64_t size = parameters_size(trainable_only);
  TORCH_CHECK_VALUE(
      flat.dim() == 1 && flat.size(0) == size && (flat.is_floating_point() || flat.is_complex()),
      "The buffer must be ", size, " floating-point numbers in one dimension, for ",
      trainable_only ? "the trainable" : "all the", " parameters, and is ", storage::describe(flat),
      ".");
  const auto state = checkpoint_->lock();
  const executor::PlainDispatch plain;
  int64_t offset = 0;
  for (const at::Tensor& parameter : parameters(trainable_only)) {
    parameter.copy_(flat.narrow(0, offset, parameter.numel()).reshape_as(parameter));
    offset += parameter.numel();
  }
  ++state->revision;
}

void Module::export_for_inference(const std::string& path,
                                  const std::vector<std::string>& outputs) {
  const BoundProgram& eval = program_for(false);
  const auto state = checkpoint_->lock();
  storage::Tensors weights;
  for (size_t i = 0; i < eval.weights.size(); ++i) {
    weights[eval.graph().weights[i].name] = eval.weights[i];
  }
  program::save({inference_graph(eval.graph(), outputs), weights}, path);
}

}  // namespace fatwood::training
