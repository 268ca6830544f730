#include <torch/library.h>

TORCH_LIBRARY(example, m) { m.def("count_from(Tensor like, float start) -> Tensor"); }
