#include <torch/library.h>

// One more step, so that LIBRARY is expanded before torch makes a string of it.
#define DEFINE_LIBRARY(name) TORCH_LIBRARY(name, m)

DEFINE_LIBRARY(LIBRARY) {
  m.def("answer", [] { return int64_t{42}; });
}
