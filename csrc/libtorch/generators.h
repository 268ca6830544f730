#pragma once

#include <ATen/core/Generator.h>

#include <mutex>

#include "csrc/base/random.h"

namespace fatwood::libtorch {

// Torch's generator for a run, which goes on from the run's last draw.
at::Generator generator_of(Random& random, c10::Device device);

// For an op that takes no generator. While this lives, the device's default generator continues
// the sequence of `generator`. Afterwards it has its own state back.
class GeneratorLoan {
 public:
  explicit GeneratorLoan(at::Generator generator);
  ~GeneratorLoan();

 private:
  std::lock_guard<std::mutex> lock_;
  at::Generator lent_;
  at::Generator default_;
};

}  // namespace fatwood::libtorch
