#pragma once

#include "csrc/fusion/code.h"
#include "csrc/kernels/kernel.h"

namespace fatwood::fusion {

// The direct kernel of fatwood::fused. A result may take the memory of an input.
void run_on_cpu(const Code& code, kernels::Arguments arguments, kernels::Results& results);

}  // namespace fatwood::fusion
