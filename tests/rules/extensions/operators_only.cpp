#include <ATen/ATen.h>
#include <torch/library.h>

TORCH_LIBRARY(operators_only, m) {
  m.def("twice", [](const at::Tensor& tensor) { return tensor * 2; });
}
