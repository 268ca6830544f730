#pragma once

#include <memory>
#include <vector>

#include "csrc/executor/inputs.h"
#include "csrc/executor/overlap.h"
#include "csrc/executor/step.h"

namespace fatwood::executor {

// A graph, made ready for one device. It never changes: all that a run does is in its workspace.
class Executable {
 public:
  Executable(std::shared_ptr<const program::Graph> graph, Device device);

  const program::Graph& graph() const { return *graph_; }
  Device device() const { return device_; }
  bool is_random() const { return is_random_; }
  bool writes_inputs() const;

  Device device_of(const program::Weight& weight) const { return weight.on_host ? kCpu : device_; }

  // Whether the first stage's inputs, and the guards on them, admit these. A run may still find a
  // value that fails a guard.
  bool accepts(Inputs inputs) const;

  // Runs one stage, after those before it. The workspace has the weights, and no output shares
  // memory with one.
  // A failed guard is a GuardError if nothing has changed yet, and otherwise a plain ValueError.
  TensorList run(size_t stage, Workspace& workspace, Inputs inputs) const;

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
  void run_steps(const Schedule& schedule, Workspace& workspace) const;

  std::shared_ptr<const program::Graph> graph_;
  Device device_;
  std::vector<const program::Node*> input_guards_;  // They are checked before any step.
  std::vector<AssumedApart> assumed_apart_;
  std::vector<Schedule> schedules_;
  bool is_random_ = false;
  std::optional<Planner> planner_;
};

}  // namespace fatwood::executor
