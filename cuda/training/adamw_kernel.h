// The body of the AdamW kernel. It compiles for the host too, where tests run it.
#pragma once

#include <c10/util/BFloat16.h>
#include <c10/util/Half.h>
#include <cuda_runtime_api.h>

#include "csrc/training/adamw_math.h"

namespace fatwood::training {

// The work of one launch, passed by value so that nothing has to be copied to the device first.
struct AdamWLaunch {
  static constexpr int kMaxTensors = 48;
  static constexpr int kThreads = 256;
  static constexpr int64_t kBlockElements = 4096;

  AdamWArrays arrays[kMaxTensors];
  uint32_t end_block[kMaxTensors];  // One past the last block of each tensor.
  AdamWRates rates;
  int count;
};
static_assert(sizeof(AdamWLaunch) <= 4096, "the limit on a kernel's parameters");

C10_HOST_DEVICE inline void adamw_thread(const AdamWLaunch& launch, uint32_t block,
                                         uint32_t thread) {
  int tensor = 0;
  while (block >= launch.end_block[tensor]) {
    ++tensor;
  }
  const AdamWArrays& arrays = launch.arrays[tensor];
  const uint32_t first_block = tensor == 0 ? 0 : launch.end_block[tensor - 1];
  const int64_t begin = (block - first_block) * AdamWLaunch::kBlockElements;
  const int64_t end = begin + AdamWLaunch::kBlockElements;
  adamw_update<c10::Half, c10::BFloat16>(arrays, launch.rates, begin + thread,
                                         end < arrays.size ? end : arrays.size,
                                         AdamWLaunch::kThreads);
}

cudaError_t launch_adamw(const AdamWLaunch& launch, cudaStream_t stream);

}  // namespace fatwood::training
