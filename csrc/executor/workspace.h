#pragma once

#include <ATen/core/stack.h>

#include "csrc/executor/memory_plan.h"

namespace fatwood::executor {

// All that one run changes. It is used again by later runs, which is why a steady step allocates
// no tensor: it borrows an arena, and has a tensor object for each private value.
class Workspace {
 public:
  Workspace(const program::Graph& graph, c10::Device device);

  program::Frame frame;
  torch::jit::Stack stack;
  std::vector<const c10::StorageImpl*> hidden;  // The weights that no output may share.
  bool checks_shapes = false;
  std::vector<double> checked_symbols;  // Of the last whole run that checked them.

  // Gets an arena that is large enough for the plan.
  void follow(std::shared_ptr<const Plan> plan);

  // Lets go of the run's tensors, and of the arena unless an output lies in it.
  void finish(const void* user);

  // The output as a caller may have it.
  at::Tensor hand_over(at::Tensor output);

  // Defines a value: in the arena if the plan has room for it there.
  const at::Tensor& make(program::Slot value, at::IntArrayRef sizes, at::IntArrayRef strides,
                         at::ScalarType type);

  // A view's sizes and strides follow from its base's, and from the plan's sizes. So once the
  // dispatcher has made a view, it can be made again without it, whatever its op is.
  void remember_view(program::Slot value, const at::Tensor& base);
  bool repeat_view(program::Slot value, const at::Tensor& base);

  void release(program::Slot value);

  bool holds(const at::Tensor& tensor) const {
    return tensor.defined() && tensor.has_storage() && tensor.storage().is_alias_of(arena_);
  }

 private:
  struct View {
    uint64_t plan_number = 0;
    at::DimVector base_sizes, base_strides, sizes, strides;
    int64_t offset = 0;  // From the base's.
  };

  const at::Tensor& point(program::Slot value, const c10::Storage& storage, int64_t offset,
                          at::IntArrayRef sizes, at::IntArrayRef strides, at::ScalarType type);

  std::shared_ptr<const Plan> plan_;
  uint64_t plan_number_ = 0;
  c10::Storage arena_;
  bool has_lent_ = false;
  std::vector<at::Tensor> shells_;  // By slot.
  std::vector<std::unique_ptr<View>> views_;
};

// Memory of its own, on the CPU.
at::Tensor allocate(at::IntArrayRef sizes, at::IntArrayRef strides, at::ScalarType type);

}  // namespace fatwood::executor
