#include <torch/extension.h>

void check_without_message();
int last_of(int size);
int64_t bias_size();

PYBIND11_MODULE(TORCH_EXTENSION_NAME, m) {
  m.def("check_without_message", &check_without_message);
  m.def("last_of", &last_of);
  m.def("bias_size", &bias_size);
  torch::python::bind_module<torch::nn::LinearImpl>(m, "Linear").def(py::init<int, int>());
}
