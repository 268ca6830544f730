// Direct kernels: ops that the executor runs on the CPU without the dispatcher, into its own
// memory.
#pragma once

#include <ATen/core/Tensor.h>
#include <ATen/core/ivalue.h>

#include <string_view>

namespace fatwood::kernels {

class Results {
 public:
  virtual bool wants(size_t index) const = 0;

  // Provides a result, whose elements are not set. `strides` must be dense. None means row-major.
  virtual const at::Tensor& make(size_t index, at::IntArrayRef sizes,
                                 at::ScalarType type = at::kFloat,
                                 at::IntArrayRef strides = {}) = 0;

  // Replaces a result with one in memory of its own, which it then shares with no argument.
  virtual const at::Tensor& separate(size_t index) = 0;

  float* floats(size_t index, at::IntArrayRef sizes) {
    return static_cast<float*>(make(index, sizes).mutable_data_ptr());
  }

 protected:
  ~Results() = default;
};

using Arguments = c10::ArrayRef<c10::IValue>;

// Takes the op's arguments in its schema's order. Returns false, having made no result, if they are
// not of a form that it handles. The dispatcher then runs the op, and reports any error as torch
// does.
using Kernel = bool(Arguments arguments, Results& results);

Kernel attention, attention_backward, convolution_backward, matmul, softmax, log_softmax,
    softmax_backward, log_softmax_backward, nll_loss, nll_loss_backward, layer_norm,
    layer_norm_backward, sum, mean, embedding, embedding_backward, clone;

// By the name in the op table.
Kernel* kernel_named(std::string_view name);

// Whether its memory alone says what its values are.
inline bool is_plain(const at::Tensor& tensor) {
  constexpr c10::DispatchKeySet kLazy{c10::DispatchKey::Negative, c10::DispatchKey::Conjugate,
                                      c10::DispatchKey::ZeroTensor, c10::DispatchKey::Python};
  return tensor.defined() && tensor.layout() == at::kStrided && !tensor.key_set().has_any(kLazy);
}

// Null unless it is a plain tensor of that type on the CPU, with at least one element.
inline const at::Tensor* tensor_of(const c10::IValue& value, at::ScalarType type = at::kFloat) {
  const at::Tensor* tensor = value.isTensor() ? &value.toTensor() : nullptr;
  const bool fits = tensor && is_plain(*tensor) && tensor->is_cpu() &&
                    tensor->scalar_type() == type && tensor->numel() > 0;
  return fits ? tensor : nullptr;
}

// The same, and contiguous.
inline const at::Tensor* dense_of(const c10::IValue& value, at::ScalarType type = at::kFloat) {
  const at::Tensor* tensor = tensor_of(value, type);
  return tensor && tensor->is_contiguous() ? tensor : nullptr;
}

inline const float* floats_of(const at::Tensor& tensor) {
  return static_cast<const float*>(tensor.const_data_ptr());
}

// How many items of that cost, in simple operations, are worth another thread.
inline int64_t grain(int64_t cost) {
  return std::max<int64_t>(1, 65536 / std::max<int64_t>(cost, 1));
}

}  // namespace fatwood::kernels
