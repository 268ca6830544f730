// For an op whose gradient torch finds as the program runs, and not while it is captured.
#pragma once

#include <ATen/SavedTensorHooks.h>
#include <ATen/core/Tensor.h>
#include <c10/core/InferenceMode.h>

#include <vector>

namespace fatwood::libtorch {

// Has autograd record on this thread, which the executor has switched off. The caller's autocast
// and hooks on saved tensors are for the caller's own ops, and do not apply.
class WithAutograd {
 public:
  WithAutograd();
  WithAutograd(const WithAutograd&) = delete;
  ~WithAutograd();

 private:
  c10::InferenceMode ordinary_{false};
  c10::impl::ForceDispatchKeyGuard keys_;
  at::impl::SavedTensorDefaultHooksTLS hooks_;
};

// The same values, with no history, in a form that autograd may save.
at::Tensor leaf_of(const at::Tensor& tensor, bool requires_grad);

// One for each leaf, contiguous and in memory of its own. An undefined seed stands for zeros.
std::vector<at::Tensor> gradients_of(at::TensorList outputs, at::TensorList seeds,
                                     const std::vector<at::Tensor>& leaves);

}  // namespace fatwood::libtorch
