#pragma once

#include "csrc/executor/workspace.h"
#include "csrc/kernels/registry.h"

namespace fatwood::executor {

// One call of a graph, and the kernels that run it on a device. The core's is asked first, if there
// is one for it, and the provider's takes the calls that the core's declines.
class Step {
 public:
  // Throws if the device cannot run the node.
  Step(const program::Graph& graph, const program::Node& node, Device device, Freedom freedom);

  // Whether its results can lie where a plan says.
  bool follows_plan() const;

  // `later` are the steps after it. If they begin with a fused op on its result, perhaps after some
  // reshapes, its kernel may run that as its epilogue.
  void find_epilogue(std::span<const Step> later);

  // Returns how many of the steps after it have run too.
  size_t run(Workspace& workspace) const;

  const program::Node& node;
  std::string span, origin;  // For the profiler.
  std::vector<program::Slot> read;
  std::vector<program::Slot> released;  // The values whose last use this is.

 private:
  class Running;

  void evaluate(const program::Frame& frame, kernels::Argument* arguments) const;

  const kernels::Row* core_ = nullptr;
  std::unique_ptr<program::ProvidedKernel> provided_;
  std::vector<const program::Binding*> results_;  // Through any lists.
  std::vector<program::Slot> made_;
  std::span<const Step> epilogue_;  // The reshapes, and then the fused op.
  Freedom freedom_;
  size_t room_ = 0;  // For its arguments, and the items of their lists.
};

}  // namespace fatwood::executor
