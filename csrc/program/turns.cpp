#include "csrc/program/turns.h"

namespace fatwood::program {

std::unique_lock<std::mutex> Turns::take(Device device) {
  std::unique_lock lock(mutex_);
  if (!device.is_cpu() && !(last_ && last_->is_current())) {
    if (last_) {
      last_->mark();
      last_->wait_for_mark();
    }
    last_ = host().current_stream(device);
  }
  return lock;
}

}  // namespace fatwood::program
