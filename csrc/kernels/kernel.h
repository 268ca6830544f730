// What a kernel sees of the node that it runs.
#pragma once

#include "csrc/kernels/argument.h"
#include "csrc/kernels/epilogue.h"

namespace fatwood::kernels {

// The arguments are all of those in the op's schema, in its order. Results are numbered through any
// lists, so the parts of a `split` are results 0, 1 and so on. An op that works in place has none.
class Call {
 public:
  size_t size() const { return arguments_.size(); }
  std::span<const Argument> arguments() const { return arguments_; }

  const Argument& operator[](size_t index) const {
    FATWOOD_CHECK_TYPE(index < size(), "The call has too few arguments.");
    return arguments_[index];
  }

  // Whether another provider has this op. A kernel may then decline the call, by returning false
  // before it has made a result or changed an argument.
  bool may_decline() const { return may_decline_; }

  // For arguments that are wrong, or in a form that the kernel lacks: `return call.refuse(...)`.
  // If it may, it declines, so that torch reports any error in its own words. Otherwise it throws.
  template <typename Kind = Error, typename... Parts>
  bool refuse(const Parts&... reason) const {
    FATWOOD_CHECK_AS(Kind, may_decline_, reason...);
    return false;
  }

  // How many results the graph lists.
  virtual size_t result_count() const = 0;

  // Whether the graph has a use for that result. A kernel may make one that has none.
  virtual bool wants(size_t index) const = 0;

  // Provides a result, whose elements are not set. `strides` must leave no gaps. With none, it is
  // row-major. The reference holds until the kernel returns.
  virtual const Tensor& make(size_t index, Ints sizes, Type type = Type::kFloat32,
                             Ints strides = {}) = 0;

  float* floats(size_t index, Ints sizes) { return make(index, sizes).mutable_data<float>(); }

  // A result that exists already. Only an op whose schema says so may give a view of an argument.
  virtual void give(size_t index, Tensor result) = 0;
  virtual void give(size_t index, Scalar result) = 0;

  // A new key for a counter-based generator. The keys of a run follow from its seed.
  virtual uint64_t random_key() = 0;

  // Whether images may have their channels last where torch's would be row-major.
  virtual bool chooses_layouts() const { return false; }

  // The work that follows on the first result, or null. All results must have been made by now.
  // A kernel that asks must use what it gets.
  virtual const Epilogue* epilogue() { return nullptr; }

 protected:
  Call(std::span<const Argument> arguments, bool may_decline)
      : arguments_(arguments), may_decline_(may_decline) {}
  ~Call() = default;

 private:
  std::span<const Argument> arguments_;
  bool may_decline_;
};

// Returns true, or declines. Its tensors are plain, on the CPU and of the types in its row of the
// registry. They may have any strides, and no elements. No result overlaps an argument.
using Kernel = bool(Call& call);

// Null unless it is a tensor of that type, with at least one element.
inline const Tensor* tensor_of(const Argument& argument, Type type = Type::kFloat32) {
  const Tensor* tensor = argument.is_tensor() ? &argument.tensor() : nullptr;
  return tensor && tensor->type() == type && tensor->numel() > 0 ? tensor : nullptr;
}

// The same, and contiguous.
inline const Tensor* dense_of(const Argument& argument, Type type = Type::kFloat32) {
  const Tensor* tensor = tensor_of(argument, type);
  return tensor && tensor->is_contiguous() ? tensor : nullptr;
}

}  // namespace fatwood::kernels
