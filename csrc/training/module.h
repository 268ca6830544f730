#pragma once

#include <memory>
#include <optional>

#include "csrc/executor/replays.h"
#include "csrc/training/bound_program.h"

namespace fatwood::training {

using TensorList = std::vector<at::Tensor>;

// Runs a model's training and eval steps over a checkpoint. Calls from several threads take turns.
class Module {
 public:
  // `eval_path` may be empty.
  Module(const std::string& train_path, std::shared_ptr<Checkpoint> checkpoint,
         const std::string& eval_path, c10::Device device, bool cuda_graph = false);

  // Inputs on another device are copied over. If the artifacts have a loss, a training step runs
  // the backward pass too. Otherwise it waits for `backward`.
  TensorList train_step(TensorList inputs);
  TensorList eval_step(TensorList inputs);
  void backward(TensorList output_gradients);

  void lazy_reset_grad();

  // Those of the last backward pass.
  storage::Tensors input_gradients();

  std::vector<std::string> input_names(bool training) const;
  std::vector<std::string> output_names(bool training) const;

  // The parameters, one after another in one dimension, on the host.
  int64_t parameters_size(bool trainable_only) const;
  at::Tensor flat_parameters(bool trainable_only);
  void assign_flat_parameters(const at::Tensor& flat, bool trainable_only);

  // With no names, the program has all of the model's own outputs.
  void export_for_inference(const std::string& path, const std::vector<std::string>& outputs);

  const std::shared_ptr<Checkpoint>& checkpoint() const { return checkpoint_; }
  const program::Graph& training_graph() const { return train_->graph(); }
  const program::Stored& eval_program() const { return program_for(false).stored; }
  c10::Device device() const { return device_; }

 private:
  struct Pending {
    executor::Executable::Run run;
    uint64_t revision;
  };

  void check_training_graph(const std::string& path, State& state);
  const BoundProgram& program_for(bool training) const;
  bool has_loss() const;
  std::vector<c10::IValue> placed(const program::Stage& stage, TensorList inputs, bool copy) const;
  void add_loss_scale(const State& state, std::vector<c10::IValue>& inputs) const;
  TensorList replay_step(State& state, std::vector<c10::IValue> inputs);
  TensorList run_backward(executor::Workspace& workspace, c10::ArrayRef<c10::IValue> inputs,
                          const std::optional<at::Generator>& generator) const;
  void add_gradients(State& state, TensorList gradients, const executor::Workspace* workspace);
  void recall_gradients();
  TensorList parameters(bool trainable_only) const;

  std::shared_ptr<Checkpoint> checkpoint_;
  c10::Device device_;
  std::optional<BoundProgram> train_;
  std::optional<BoundProgram> eval_;

  // Under the checkpoint's lock.
  std::vector<Weight*> gradient_owners_;  // For each output of the backward stage. Null for inputs.
  std::optional<at::Generator> generator_;
  std::optional<Pending> pending_;
  std::optional<executor::Replays> replays_;

  // Gradients that are still where the step left them, in memory that the next step writes to.
  std::vector<std::pair<Weight*, at::Tensor>> lent_;
  storage::Tensors input_gradients_;
};

}  // namespace fatwood::training
