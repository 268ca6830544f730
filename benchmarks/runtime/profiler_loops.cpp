// The loops that Python would be too slow to time.
#include <ATen/ATen.h>
#include <ATen/record_function.h>
#include <torch/csrc/utils/pybind.h>

#include "fatwood/profiler.hpp"

PYBIND11_MODULE(TORCH_EXTENSION_NAME, m) {
  // Each call is one event.
  m.def("ops", [](int count) {
    const at::Tensor tensor = at::ones({4});
    for (int i = 0; i < count; ++i) {
      tensor.neg_();
    }
  });
  m.def("spans", [](int count) {
    for (int i = 0; i < count; ++i) {
      const fatwood::Span span("a span's name");
    }
  });
  m.def("add_empty_callback", [] {
    return at::addGlobalCallback(at::RecordFunctionCallback(
        [](const at::RecordFunction&) { return std::unique_ptr<at::ObserverContext>(); },
        [](const at::RecordFunction&, at::ObserverContext*) {}));
  });
  m.def("remove_callback", &at::removeCallback);
}
