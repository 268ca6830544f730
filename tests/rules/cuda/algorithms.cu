#include <thrust/execution_policy.h>
#include <thrust/fill.h>

#include <cub/device/device_reduce.cuh>
#include <new>

// clang has placement new on the device only if its wrapper of <new> is found first.
static __global__ void internal_kernel(int* values) {
  new (&values[threadIdx.x]) int(values[threadIdx.x] + 1);
}

namespace {
template <typename T>
__global__ void anonymous_kernel(T* values) {
  values[threadIdx.x] *= 2;
}
}  // namespace

// Sets 32 values to (3 + 1) * 2, and the one after them to their sum.
extern "C" int fill_and_sum(int* values, void* scratch, size_t bytes) {
  thrust::fill(thrust::device, values, values + 32, 3);
  internal_kernel<<<1, 32>>>(values);
  anonymous_kernel<<<1, 32>>>(values);
  return cub::DeviceReduce::Sum(scratch, bytes, values, values + 32, 32);
}
