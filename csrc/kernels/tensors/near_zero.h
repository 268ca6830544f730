// e^x - 1 and log(1 + x), which stay precise near 0. Loops over the float forms are vectorised.
#pragma once

#include <cmath>

#include "ops/isa.h"
#include "ops/math.h"

namespace fatwood::kernels {

// By Taylor's series where the difference would cancel.
FATWOOD_INLINE float exp_minus_one(float x) {
  const float tail = ((x * (1.0f / 5040) + 1.0f / 720) * x + 1.0f / 120) * x + 1.0f / 24;
  const float series = x * (((tail * x + 1.0f / 6) * x + 0.5f) * x + 1);
  return ops::absolute(x) < 0.35f ? series : ops::exponential(x) - 1;
}

// The last factor makes up for the rounding of the sum.
FATWOOD_INLINE float log_one_plus(float x) {
  const float sum = 1 + x;
  return sum == 1 || x == INFINITY ? x : ops::logarithm(sum) * (x / (sum - 1));
}

inline double exp_minus_one(double x) { return std::expm1(x); }
inline double log_one_plus(double x) { return std::log1p(x); }

}  // namespace fatwood::kernels
