#pragma once

#include "csrc/libtorch/fused.h"

namespace fatwood::fusion {

constexpr int kThreadsPerBlock = 256;
constexpr int kElementsPerThread = 4;

// What the kernel for a call depends on besides its code: no size and no stride.
std::string variant_of(const Layout& layout);

// The kernel `fused`.
std::string source_for(const Code& code, const Layout& layout);

// Each has 8 bytes: the count; for each input its address, and unless it is dense each axis's size
// and stride; the same of the places of masks; the scalars; and the outputs' addresses.
using Parameters = SmallVector<int64_t, 32>;
Parameters parameters_for(const Layout& layout, c10::ArrayRef<double> scalars,
                          at::TensorList outputs);

}  // namespace fatwood::fusion
