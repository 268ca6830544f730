#pragma once

#include <ATen/core/Generator.h>

#include <mutex>

namespace fatwood::executor {

at::Generator make_generator(c10::Device device, uint64_t seed);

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

}  // namespace fatwood::executor
