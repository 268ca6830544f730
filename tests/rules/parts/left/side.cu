#include "tests/rules/parts/base.h"

static const Announcement announcement("left on CUDA");

__device__ int twice(int value);

__global__ void twice_kernel(int* value) { *value = twice(*value); }
