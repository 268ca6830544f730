#include "csrc/training/scheduler.h"

#include <cmath>
#include <numbers>

namespace fatwood::training {

Schedule::Schedule(Shape shape, int64_t warmup_steps, int64_t total_steps, double peak)
    : shape_(shape), warmup_steps_(warmup_steps), total_steps_(total_steps), peak_(peak) {
  FATWOOD_CHECK_VALUE(0 <= warmup_steps && warmup_steps <= total_steps, "The warm-up has ",
                      warmup_steps, " steps, and must have from 0 to the total of ", total_steps,
                      ".");
  check_rate(peak);
}

double Schedule::rate_after(int64_t steps) const {
  const double left = static_cast<double>(std::max<int64_t>(total_steps_ - steps, 0)) /
                      std::max<int64_t>(total_steps_ - warmup_steps_, 1);
  const double share = steps < warmup_steps_      ? static_cast<double>(steps) / warmup_steps_
                       : shape_ == Shape::kLinear ? left
                       : shape_ == Shape::kCosine ? (1 - std::cos(std::numbers::pi * left)) / 2
                                                  : 1;
  return peak_ * share;
}

Scheduler::Scheduler(std::shared_ptr<Optimizer> optimizer, Shape shape, int64_t warmup_steps,
                     int64_t total_steps, double peak)
    : optimizer_(std::move(optimizer)), schedule_(shape, warmup_steps, total_steps, peak) {
  if (optimizer_->steps_taken() == 0) {
    optimizer_->set_learning_rate(schedule_.first_rate());
  }
}

void Scheduler::step() {
  optimizer_->set_learning_rate(schedule_.rate_after(optimizer_->steps_taken()));
}

}  // namespace fatwood::training
