#pragma once

#include <pybind11/pybind11.h>

namespace fatwood::bindings {

using Released = pybind11::call_guard<pybind11::gil_scoped_release>;

// Adds a file's bindings to fatwood._C. A static one in each file lets a variant be a choice of
// files, with no list of them anywhere.
class Registration {
 public:
  explicit Registration(void (*bind)(pybind11::module_&));
};

}  // namespace fatwood::bindings
