#pragma once

#include "csrc/training/optimizer.h"

namespace fatwood::training {

// Raises the learning rate from 0 to `peak` over the warm-up. Then it falls to 0, along a line or
// half a cosine, or stays. It has no state of its own.
class Scheduler {
 public:
  enum class Shape { kLinear, kCosine, kConstant };

  // It sets the rate for the first step, unless the optimizer has stepped already. As in
  // onnxruntime, a linear schedule's is `peak`.
  Scheduler(std::shared_ptr<Optimizer> optimizer, Shape shape, int64_t warmup_steps,
            int64_t total_steps, double peak);

  // Sets the learning rate for the number of steps that the optimizer has taken.
  void step();

 private:
  std::shared_ptr<Optimizer> optimizer_;
  Shape shape_;
  int64_t warmup_steps_, total_steps_;
  double peak_;
};

}  // namespace fatwood::training
