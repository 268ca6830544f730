// pybind11 and torch's casters.
#include <torch/csrc/Exceptions.h>
#include <torch/csrc/autograd/python_variable.h>
#include <torch/csrc/utils/pybind.h>

// Uses pybind11 as extensions do, so that the templates which they share are instantiated here, and
// compiled with the glue. It never runs.
#ifndef __CUDA__
#pragma clang diagnostic push
#pragma clang diagnostic ignored "-Weverything"
namespace fatwood_python_sample {

using at::Tensor;

struct Thing {
  int64_t number = 0;
};

inline Tensor unary(Tensor input) { return input; }
inline Tensor binary(Tensor input, Tensor) { return input; }

inline std::vector<Tensor> mixed(const Tensor& input, std::optional<Tensor>, int64_t, int, double,
                                 float, bool, const std::string&, std::vector<int64_t>) {
  return {input};
}

inline std::tuple<Tensor, Tensor> pair(Tensor& input) { return {input, input}; }

inline PyObject* use(PyModuleDef& definition, PyObject* object) {
  try {
    pybind11::detail::get_internals();
    auto module = pybind11::reinterpret_borrow<pybind11::module_>(object);
    module.doc() = "text";
    module.def("unary", torch::wrap_pybind_function(unary), "text");
    module.def("binary", torch::wrap_pybind_function(binary), "text");
    module.def("plain", &binary, "text", pybind11::arg("left"), pybind11::arg("right") = 1);
    module.def("mixed", &mixed, "text");
    module.def("pair", &pair);
    pybind11::class_<Thing>(module, "Thing")
        .def(pybind11::init<>())
        .def_readwrite("number", &Thing::number);
  } catch (pybind11::error_already_set& error) {
    pybind11::raise_from(error, PyExc_ImportError, "text");
  }
  return PyModuleDef_Init(&definition);
}

}  // namespace fatwood_python_sample
#pragma clang diagnostic pop
#endif
