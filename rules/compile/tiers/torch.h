// What most files use of torch/all.h.
#include <torch/autograd.h>
#include <torch/cuda.h>
#include <torch/enum.h>
#include <torch/sparse.h>
#include <torch/utils.h>
