#include "csrc/kernels/kernel.h"

namespace fatwood::kernels {

Kernel* kernel_named(std::string_view name) {
  static constexpr std::pair<std::string_view, Kernel*> kAll[] = {
      {"attention", attention},
      {"attention_backward", attention_backward},
      {"clone", clone},
      {"convolution_backward", convolution_backward},
      {"embedding", embedding},
      {"embedding_backward", embedding_backward},
      {"layer_norm", layer_norm},
      {"layer_norm_backward", layer_norm_backward},
      {"log_softmax", log_softmax},
      {"log_softmax_backward", log_softmax_backward},
      {"matmul", matmul},
      {"mean", mean},
      {"nll_loss", nll_loss},
      {"nll_loss_backward", nll_loss_backward},
      {"softmax", softmax},
      {"softmax_backward", softmax_backward},
      {"sum", sum},
  };
  for (const auto& [each, kernel] : kAll) {
    if (each == name) {
      return kernel;
    }
  }
  TORCH_INTERNAL_ASSERT(name.empty(), "The op table names the unknown kernel ", name);
  return nullptr;
}

}  // namespace fatwood::kernels
