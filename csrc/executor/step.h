#pragma once

#include <ATen/core/Generator.h>

#include "csrc/executor/adapters.h"
#include "csrc/executor/workspace.h"
#include "csrc/fusion/code.h"
#include "csrc/kernels/kernel.h"

namespace fatwood::executor {

// One call of a graph, and the quickest way to run it on a device.
class Step {
 public:
  // Throws if the device cannot run the node.
  Step(const program::Graph& graph, const program::Node& node, c10::DeviceType device);

  bool is_direct() const { return kernel_ || code_; }

  // Lets it repeat a view without the dispatcher, if that is safe.
  void consider_repeating(const Planner& planner);

  void run(Workspace& workspace, const std::optional<at::Generator>& generator) const;

  const program::Node& node;
  std::string span, origin;  // For the profiler.
  std::vector<program::Slot> read;
  std::vector<program::Slot> released;  // The values whose last use this is.

 private:
  bool run_directly(Workspace& workspace) const;
  void dispatch(Workspace& workspace, const std::optional<at::Generator>& generator) const;

  Adapter adapter_ = nullptr;
  kernels::Kernel* kernel_ = nullptr;
  std::shared_ptr<const fusion::Code> code_;
  std::optional<program::Slot> base_;  // Of a view that can be repeated.
};

// Such as " (model.py:17)", or nothing.
std::string place_of(const program::Node& node);

}  // namespace fatwood::executor
