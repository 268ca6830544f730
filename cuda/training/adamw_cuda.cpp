#include <c10/cuda/CUDAException.h>
#include <c10/cuda/CUDAGuard.h>
#include <c10/cuda/CUDAStream.h>
#include <torch/library.h>

#include <vector>

#include "csrc/libtorch/adamw.h"
#include "cuda/training/adamw_kernel.h"

namespace fatwood::training {
namespace {

void adamw_cuda(c10::Device device, const std::vector<AdamWArrays>& all, const AdamWRates& rates) {
  const c10::cuda::CUDAGuard guard(device);
  const cudaStream_t stream = c10::cuda::getCurrentCUDAStream(device.index());
  for (auto arrays = all.begin(); arrays != all.end();) {
    AdamWLaunch launch{};
    launch.rates = rates;
    // A grid may have 2^31 blocks, which is more elements than any device can hold.
    uint32_t blocks = 0;
    for (; arrays != all.end() && launch.count < AdamWLaunch::kMaxTensors; ++arrays) {
      blocks += static_cast<uint32_t>((arrays->size - 1) / AdamWLaunch::kBlockElements + 1);
      launch.arrays[launch.count] = *arrays;
      launch.end_block[launch.count++] = blocks;
    }
    C10_CUDA_CHECK(launch_adamw(launch, stream));
  }
}

}  // namespace

TORCH_LIBRARY_IMPL(fatwood, CUDA, m) { m.impl("adamw_step_", &adamw_operator<adamw_cuda>); }

}  // namespace fatwood::training
