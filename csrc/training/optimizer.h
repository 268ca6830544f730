#pragma once

#include "csrc/training/module.h"

namespace fatwood::training {

// Runs an optimizer's program. Its step count, learning rate and moments are in the checkpoint.
class Optimizer {
 public:
  Optimizer(const std::string& path, const Module& module);

  // With loss scaling, a step whose gradients overflowed only lowers the scale.
  void step();

  int64_t steps_taken();
  double learning_rate();
  void set_learning_rate(double rate);

 private:
  void adopt_state(const std::string& path, State& state);

  std::shared_ptr<Checkpoint> checkpoint_;
  std::unique_ptr<executor::Session> session_;
  std::vector<const Weight*> trained_;  // Those whose gradients are the program's inputs.
};

// Rises from 0 to `initial` over the warm-up, and then falls to 0. It has no state of its own.
class LinearScheduler {
 public:
  // Sets the learning rate to `initial`, unless the optimizer has stepped already.
  LinearScheduler(std::shared_ptr<Optimizer> optimizer, int64_t warmup_steps, int64_t total_steps,
                  double initial);

  // Sets the learning rate for the number of steps that the optimizer has taken.
  void step();

 private:
  std::shared_ptr<Optimizer> optimizer_;
  int64_t warmup_steps_;
  int64_t total_steps_;
  double initial_;
};

}  // namespace fatwood::training
