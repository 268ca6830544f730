// Uses a macro of the front end, and nothing else of it.
#include <torch/all.h>

struct Options {
  TORCH_ARG(int64_t, my_knob) = 3;
};
