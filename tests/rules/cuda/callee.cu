__device__ __noinline__ int triple(int value) { return 3 * value; }
