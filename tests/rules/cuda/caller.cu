__device__ int triple(int value);

__global__ void triple_kernel(int* value) { *value = triple(*value); }

extern "C" void launch_triple(int* value) { triple_kernel<<<1, 1>>>(value); }
