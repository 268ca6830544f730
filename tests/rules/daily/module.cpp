#include <torch/extension.h>

TORCH_LIBRARY(daily, m) {
  m.def("twice(Tensor x) -> Tensor");
  m.def("lies_(Tensor x) -> Tensor");  // The schema does not say that x changes.
  m.def("unsampled(Tensor x) -> Tensor");
}

TORCH_LIBRARY_IMPL(daily, CompositeExplicitAutograd, m) {
  m.impl("twice", [](const at::Tensor& x) { return x * 2; });
  m.impl("lies_", [](const at::Tensor& x) { return x.add_(1).clone(); });
  m.impl("unsampled", [](const at::Tensor& x) { return x.clone(); });
}

PYBIND11_MODULE(TORCH_EXTENSION_NAME, m) {
  m.def(
      "named", [](const at::Tensor& x, const std::string&) { return x; }, py::arg("x"),
      py::arg("name"));
  m.def_submodule("inner").def("yes", [] { return true; });
}
