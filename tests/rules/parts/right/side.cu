#include "tests/rules/parts/base.h"

static const Announcement announcement("right on CUDA");

__device__ __noinline__ int twice(int value) { return 2 * value; }
