#include <ATen/core/Tensor.h>
#include <c10/cuda/CUDAStream.h>

__global__ void negate_kernel(at::Half* values) { values[blockIdx.x] = -values[blockIdx.x]; }

at::Tensor negate_cuda(const at::Tensor& tensor) {
  const at::Tensor result = tensor.clone(at::MemoryFormat::Contiguous);
  negate_kernel<<<result.numel(), 1, 0, c10::cuda::getCurrentCUDAStream()>>>(
      result.data_ptr<at::Half>());
  return result;
}

const char* cuda_compiler() {
#ifdef __NVCC__
  return "cuda";
#else
  return "cuda_clang";
#endif
}
