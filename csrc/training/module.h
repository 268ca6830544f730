#pragma once

#include <memory>
#include <optional>

#include "csrc/training/artifact.h"

namespace fatwood::training {

// Runs a model's training and eval steps over a checkpoint. Calls from several threads take turns.
class Module {
 public:
  // `eval_path` may be empty.
  Module(const std::string& train_path, std::shared_ptr<Checkpoint> checkpoint,
         const std::string& eval_path, Device device, bool cuda_graph = false);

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
  Tensor flat_parameters(bool trainable_only);
  void assign_flat_parameters(const Tensor& flat, bool trainable_only);

  // With no names, the program has all of the model's own outputs.
  void export_for_inference(const std::string& path, const std::vector<std::string>& outputs);

  const std::shared_ptr<Checkpoint>& checkpoint() const { return checkpoint_; }
  const program::Graph& training_graph() const { return train_->graph(); }
  const program::Stored& eval_program() const { return session_for(false).stored(); }
  Device device() const { return device_; }

 private:
  struct Pending {
    executor::Session::Run run;
    uint64_t revision;
  };

  void check_training_graph(const std::string& path, State& state);
  executor::Session& session_for(bool training) const;
  bool has_loss() const;
  void add_loss_scale(const State& state, TensorList& inputs) const;
  TensorList replay_step(State& state, TensorList inputs);
  TensorList run_backward(executor::Session::Run& run, std::span<const Tensor> inputs) const;
  void add_gradients(State& state, TensorList gradients, const executor::Session::Run* run);
  void recall_gradients();
  TensorList parameters(bool trainable_only) const;

  std::shared_ptr<Checkpoint> checkpoint_;
  Device device_;
  std::unique_ptr<executor::Session> train_, eval_;

  // Under the checkpoint's lock.
  std::vector<Weight*> gradient_owners_;  // For each output of the backward stage. Null for inputs.
  std::optional<Pending> pending_;

  // Gradients that are still where the step left them, in memory that the next step writes to.
  std::vector<std::pair<Weight*, const void*>> lent_;
  storage::Tensors input_gradients_;
};

}  // namespace fatwood::training
