#include <ATen/core/Tensor.h>
#include <torch/library.h>

TORCH_LIBRARY(downstream, m) {
  m.def("twice", [](const at::Tensor& tensor) { return tensor.mul(2); });
}
