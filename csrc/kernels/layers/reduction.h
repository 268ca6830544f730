// How a loss combines its terms.
#pragma once

#include "csrc/kernels/kernel.h"

namespace fatwood::kernels {

inline constexpr int64_t kNone = 0, kMean = 1, kSum = 2;  // Torch's reductions.

inline bool accepts_reduction(const Call& call, int64_t reduction) {
  return (reduction >= kNone && reduction <= kSum) ||
         call.refuse("A loss cannot have the reduction ", reduction, ".");
}

}  // namespace fatwood::kernels
