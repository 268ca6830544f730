#pragma once

#include "csrc/fusion/layout.h"
#include "csrc/kernels/kernel.h"

namespace fatwood::fusion {

// `outputs` has the memory for each store.
void run_on_cpu(const Code& code, const Layout& layout, std::span<const double> scalars,
                std::span<void* const> outputs);

// The kernel of fatwood::fused and fatwood::fused_, for a caller that has parsed the code. Unlike
// other kernels, it may be given a result in the memory of an input.
bool run_call(const Code& code, kernels::Call& call);

}  // namespace fatwood::fusion
