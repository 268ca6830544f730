#pragma once

namespace fatwood::kernels::quantized {

// What an Arm processor has for products of bytes.
enum class ArmDots { kNeon, kDotProduct, kI8mm };

// The best of them, or with ATEN_CPU_CAPABILITY=default the first. Only Arm's build defines it.
ArmDots arm_dots();

}  // namespace fatwood::kernels::quantized
