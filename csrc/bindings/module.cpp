#include <torch/extension.h>
#include <torch/version.h>

#include <vector>

#include "csrc/base/errors.h"
#include "csrc/bindings/registry.h"
#include "csrc/build/missing.h"
#include "csrc/comm/nccl.h"
#include "csrc/device/backend.h"
#include "csrc/executor/errors.h"
#include "csrc/files/errors.h"
#include "ops/isa.h"

namespace fatwood::bindings {
namespace {

auto& binders() {
  static std::vector<void (*)(py::module_&)> all;
  return all;
}

py::handle guard_error;

void translate(std::exception_ptr thrown) {
  try {
    std::rethrow_exception(thrown);
  } catch (const files::AccessError& error) {
    errno = error.code().value();
    PyErr_SetFromErrnoWithFilename(PyExc_OSError, error.path().c_str());
  } catch (const executor::GuardError& error) {
    py::set_error(guard_error, error.what());
  } catch (const ValueError& error) {
    py::set_error(PyExc_ValueError, error.what());
  } catch (const TypeError& error) {
    py::set_error(PyExc_TypeError, error.what());
  } catch (const IndexError& error) {
    py::set_error(PyExc_IndexError, error.what());
  }
}

}  // namespace

Registration::Registration(void (*bind)(py::module_&)) { binders().push_back(bind); }

PYBIND11_MODULE(TORCH_EXTENSION_NAME, m) {
  py::register_local_exception<NotBuiltError>(m, "NotBuiltError", PyExc_RuntimeError);
  py::register_local_exception<files::FormatError>(m, "FormatError", PyExc_ValueError);
  guard_error = py::exception<executor::GuardError>(m, "GuardError", PyExc_ValueError).release();
  py::register_local_exception_translator(&translate);
  m.def("not_built", [](const std::string& use, const std::string& part,
                        const std::string& config) { throw NotBuiltError(use, part, config); });

  m.attr("torch_version") = TORCH_VERSION;
  m.def("has_cuda", [] { return device::backend().has_cuda(); });
  m.def("cuda_archs", [] { return device::backend().architectures(); });
  m.def("instruction_set",
        [] { return std::array{"default", "avx2", "avx512"}[static_cast<size_t>(ops::isa())]; });
  m.def("has_nccl", [] { return comm::has_nccl(); });

  for (const auto bind : binders()) {
    bind(m);
  }
}

}  // namespace fatwood::bindings
