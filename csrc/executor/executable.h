#pragma once

#include <ATen/core/Generator.h>

#include <memory>
#include <mutex>
#include <vector>

#include "csrc/executor/overlap.h"
#include "csrc/executor/step.h"

namespace fatwood::executor {

// While it lives, ops on this thread skip autograd and autocast: a graph has both written out.
class PlainDispatch {
 private:
  c10::AutoGradMode no_gradients_{false};
  c10::impl::ExcludeDispatchKeyGuard keys_{c10::autograd_dispatch_keyset_with_ADInplaceOrView |
                                           c10::autocast_dispatch_keyset};
};

// A graph, made ready for one device. Threads may share it: each run has its own workspace.
class Executable {
 public:
  struct Finish {
    void operator()(Workspace* workspace) const;
    const Executable* owner;
  };

  // It gives its workspace back when it ends, which must be before the Executable does.
  using Run = std::unique_ptr<Workspace, Finish>;

  Executable(std::shared_ptr<const program::Graph> graph, c10::Device device);
  ~Executable();

  const program::Graph& graph() const { return *graph_; }
  c10::Device device() const { return device_; }
  bool is_random() const { return is_random_; }
  bool writes_inputs() const;

  c10::Device device_of(const program::Weight& weight) const {
    return weight.on_host ? c10::Device(c10::kCPU) : device_;
  }

  // `weights` are in the graph's order.
  Run start(const std::vector<at::Tensor>& weights) const;

  // Whether the first stage's inputs, and the guards on them, admit these. A run may still find a
  // value that fails a guard.
  bool accepts(c10::ArrayRef<c10::IValue> inputs) const;

  // Runs one stage, after those before it. With no generator, random ops use torch's default one.
  // No output shares memory with a weight.
  // A failed guard is a GuardError if nothing has changed yet, and otherwise a plain ValueError.
  std::vector<at::Tensor> run(size_t stage, Workspace& workspace, c10::ArrayRef<c10::IValue> inputs,
                              const std::optional<at::Generator>& generator = {}) const;

 private:
  struct Schedule {
    std::vector<Step> steps;
    size_t first_lasting = 0;  // The steps before this one leave no trace.
    std::vector<program::Slot> written_inputs;
    std::vector<program::Slot> released;  // After the outputs are taken.
  };

  void plan_releases();
  void check_guard(const program::Node& node, const program::Frame& frame) const;
  void admit(Workspace& workspace) const;
  void run_steps(const Schedule& schedule, Workspace& workspace,
                 const std::optional<at::Generator>& generator) const;

  std::shared_ptr<const program::Graph> graph_;
  c10::Device device_;
  std::vector<const program::Node*> input_guards_;  // They are checked before any step.
  std::vector<AssumedApart> assumed_apart_;
  std::vector<Schedule> schedules_;
  bool is_random_ = false;
  std::optional<Planner> planner_;

  mutable std::mutex mutex_;
  mutable std::vector<std::unique_ptr<Workspace>> idle_;
};

}  // namespace fatwood::executor
