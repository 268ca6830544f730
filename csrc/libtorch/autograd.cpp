#include "csrc/libtorch/autograd.h"

#include <torch/csrc/autograd/autograd.h>

namespace fatwood::libtorch {

WithAutograd::WithAutograd()
    : keys_(c10::default_included_set, c10::default_excluded_set),
      hooks_(at::SavedTensorDefaultHooks::get_tls_state()) {
  at::SavedTensorDefaultHooks::set_tls_state({});
  // On another thread, the backward pass would escape a CUDA graph's capture and the profiler.
  c10::AutogradState::get_tls_state().set_multithreading_enabled(false);
}

WithAutograd::~WithAutograd() { at::SavedTensorDefaultHooks::set_tls_state(hooks_); }

at::Tensor leaf_of(const at::Tensor& tensor, bool requires_grad) {
  return (tensor.is_inference() ? tensor.clone() : tensor.variable_data())
      .requires_grad_(requires_grad);
}

std::vector<at::Tensor> gradients_of(at::TensorList outputs, at::TensorList seeds,
                                     const std::vector<at::Tensor>& leaves) {
  std::vector<at::Tensor> roots, given, found(leaves.size());
  for (size_t i = 0; i < outputs.size(); ++i) {
    if (seeds[i].defined() && outputs[i].requires_grad()) {
      roots.push_back(outputs[i]);
      given.push_back(seeds[i].detach().reshape_as(outputs[i]));
    }
  }
  if (!roots.empty()) {
    found = torch::autograd::grad(roots, leaves, given, /*retain_graph=*/true,
                                  /*create_graph=*/false, /*allow_unused=*/true);
  }
  for (size_t i = 0; i < leaves.size(); ++i) {
    found[i] = found[i].defined() ? found[i].clone(at::MemoryFormat::Contiguous)
                                  : leaves[i].new_zeros(leaves[i].sizes());
  }
  return found;
}

}  // namespace fatwood::libtorch
