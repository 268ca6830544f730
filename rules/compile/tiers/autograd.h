// What torch/script.h and torch/all.h have in common.
#include <torch/csrc/autograd/custom_function.h>
#include <torch/csrc/jit/api/module.h>
#include <torch/custom_class.h>
#include <torch/types.h>
