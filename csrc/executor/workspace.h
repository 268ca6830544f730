#pragma once

#include <optional>

#include "csrc/executor/layouts.h"
#include "csrc/executor/memory_plan.h"

namespace fatwood::executor {

// All that one run changes. It is used again by later runs, and borrows an arena for its values,
// which is why a steady step allocates no tensor.
class Workspace {
 public:
  Workspace(const program::Graph& graph, Device device);

  program::Frame frame;
  Turned turned;
  std::vector<kernels::Argument> arguments;  // Of the node that is running.
  std::span<const void* const> hidden;  // The weights' identities, sorted. No output may share one.
  Random random;
  bool is_seeded = false;  // Otherwise the host draws the random numbers.
  bool checks_shapes = false;
  std::vector<double> checked_symbols;  // Of the last whole run that checked them.

  // Gets an arena that is large enough for the plan.
  void follow(std::shared_ptr<const Plan> plan);

  // Lets go of the run's tensors, and of the arena unless an output lies in it.
  void finish(const void* user);

  // The output as a caller may have it.
  Tensor hand_over(Tensor output);

  // Defines a value: in the arena if the plan has room for it there.
  const Tensor& make(program::Slot value, Ints sizes, Ints strides, Type type);

  // Moves a value that was made elsewhere to its place in the arena, if it has one.
  void settle(program::Slot value);

  bool holds(const Tensor& tensor) const {
    return arena_ && tensor.defined() &&
           (tensor.memory() == arena_ || tensor.memory()->identity() == arena_->identity());
  }

 private:
  std::shared_ptr<const Plan> plan_;
  std::shared_ptr<Memory> arena_;
  bool has_lent_ = false;
};

}  // namespace fatwood::executor
