#include <pybind11/pybind11.h>
#include <torch/extension.h>

#include <torch/csrc/distributed/c10d/ProcessGroup.hpp>

#include "pybind11/pybind11.h"

PYBIND11_MODULE(TORCH_EXTENSION_NAME, m) {
  m.def("describe", [](const c10::intrusive_ptr<c10d::ProcessGroup>& group) {
    return group->getBackendName() + " " + std::to_string(group->getSize());
  });
}
