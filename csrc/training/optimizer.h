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

// Throws unless it is finite and at least 0.
void check_rate(double rate);

}  // namespace fatwood::training
