#pragma once

#include <span>

#include "csrc/base/tensor.h"
#include "csrc/training/adamw_math.h"

namespace fatwood::training {

struct AdamWOptions {
  // Throws for a value that is out of range.
  void check() const;

  AdamWRates rates() const { return {1 - lr * weight_decay, beta1, beta2, eps, maximize}; }

  // Sets the two factors that depend on the number of this step, which counts from 1.
  void correct(AdamWArrays& arrays, int64_t step) const;

  double lr;
  double beta1;
  double beta2;
  double eps;
  double weight_decay;
  bool maximize;
};

// That of a type, or of a complex type's parts. It throws for one that is not floating-point.
Precision precision_of(Type type);

void adamw_on_cpu(std::span<const AdamWArrays> arrays, const AdamWRates& rates);

// Throws if the device's stream is being captured as a CUDA graph. An optimizer's step number and
// rate are on the host, so every replay would repeat this step's.
void refuse_capture(Device device);

}  // namespace fatwood::training
