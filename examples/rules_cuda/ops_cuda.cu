#include <ATen/core/Tensor.h>
#include <c10/cuda/CUDAGuard.h>
#include <torch/library.h>

void fill(float* values, unsigned count, float value, cudaStream_t stream);

static __global__ void add_index_kernel(float* values) { values[blockIdx.x] += blockIdx.x; }

static at::Tensor count_from(const at::Tensor& like, double start) {
  const c10::cuda::CUDAGuard guard(like.device());
  const cudaStream_t stream = c10::cuda::getCurrentCUDAStream();
  const at::Tensor result = like.new_empty({like.numel()}, at::kFloat);
  if (result.numel() > 0) {
    fill(result.data_ptr<float>(), result.numel(), start, stream);
    add_index_kernel<<<result.numel(), 1, 0, stream>>>(result.data_ptr<float>());
  }
  return result;
}

TORCH_LIBRARY_IMPL(example, CUDA, m) { m.impl("count_from", &count_from); }
