#include <torch/csrc/stable/library.h>
#include <torch/csrc/stable/ops.h>
#include <torch/csrc/stable/tensor.h>

namespace {

torch::stable::Tensor transposed(torch::stable::Tensor tensor) {
  return torch::stable::transpose(tensor, 0, 1);
}

}  // namespace

STABLE_TORCH_LIBRARY(stable, m) { m.def("transposed(Tensor tensor) -> Tensor"); }

STABLE_TORCH_LIBRARY_IMPL(stable, CPU, m) { m.impl("transposed", TORCH_BOX(&transposed)); }
