#pragma once

#include "csrc/training/optimizer.h"

namespace fatwood::training {

// Raises the learning rate from 0 to `peak` over the warm-up. Then it falls to 0, along a line or
// half a cosine, or stays.
class Schedule {
 public:
  enum class Shape { kLinear, kCosine, kConstant };

  Schedule(Shape shape, int64_t warmup_steps, int64_t total_steps, double peak);

  // For the first step. As in onnxruntime, a linear schedule's is `peak`.
  double first_rate() const { return shape_ == Shape::kLinear ? peak_ : rate_after(0); }

  double rate_after(int64_t steps) const;

 private:
  Shape shape_;
  int64_t warmup_steps_, total_steps_;
  double peak_;
};

// Has an optimizer follow a schedule. It has no state of its own.
class Scheduler {
 public:
  using Shape = Schedule::Shape;

  // It sets the rate for the first step, unless the optimizer has stepped already.
  Scheduler(std::shared_ptr<Optimizer> optimizer, Shape shape, int64_t warmup_steps,
            int64_t total_steps, double peak);

  // Sets the learning rate for the number of steps that the optimizer has taken.
  void step();

 private:
  std::shared_ptr<Optimizer> optimizer_;
  Schedule schedule_;
};

}  // namespace fatwood::training
