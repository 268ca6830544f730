#include <torch/extension.h>

PYBIND11_MODULE(TORCH_EXTENSION_NAME, m) {
  m.def("ones", [](int64_t size) { return torch::ones({size}); });
  // libtorch exports this template under the name that gcc gives it.
  m.def("first", [](const torch::Tensor& tensor) { return *tensor.const_data_ptr<float>(); });
}
