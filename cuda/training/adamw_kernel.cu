#include "cuda/training/adamw_kernel.h"

namespace fatwood::training {
namespace {

__global__ void __launch_bounds__(AdamWLaunch::kThreads)
    adamw_kernel(const __grid_constant__ AdamWLaunch launch) {
  adamw_thread(launch, blockIdx.x, threadIdx.x);
}

}  // namespace

cudaError_t launch_adamw(const AdamWLaunch& launch, cudaStream_t stream) {
  void* arguments[] = {const_cast<AdamWLaunch*>(&launch)};
  return cudaLaunchKernel(reinterpret_cast<const void*>(&adamw_kernel),
                          dim3(launch.end_block[launch.count - 1]), dim3(AdamWLaunch::kThreads),
                          arguments, 0, stream);
}

}  // namespace fatwood::training
