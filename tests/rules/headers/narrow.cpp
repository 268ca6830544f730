// Declares a name that a larger header would take, and tests a macro that it would define.
#include <ATen/core/Tensor.h>

#ifdef TORCH_LIBRARY
#error "This file was given a header that it does not include."
#endif

int py() { return 1; }
