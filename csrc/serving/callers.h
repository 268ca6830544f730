// Guesses how many callers there are, so that a batch need not wait for requests that cannot come.
#pragma once

#include <algorithm>

#include "csrc/serving/queue.h"

namespace fatwood::serving {

// A caller that waits for its answer sends nothing meanwhile. If a delay has passed in vain, those
// that were waiting were all. Its owner does the locking.
class Callers {
 public:
  explicit Callers(Clock::duration max_delay) : max_delay_(max_delay) {}

  void arrive(Clock::time_point now) {
    last_arrival_ = now;
    known_ = std::max(known_, ++unanswered_);
  }

  void leave(size_t count) { unanswered_ -= count; }

  // A worker has had nothing to do until a group's delay was over.
  void note_full_delay(Clock::time_point now) {
    const bool was_in_vain = now - last_arrival_ >= max_delay_ / 2;
    known_ = unanswered_;
    trusted_until_ = was_in_vain ? now + kDelaysTrusted * max_delay_ : Clock::time_point::min();
  }

  bool are_all_here(Clock::time_point now) const {
    return unanswered_ >= known_ && now < trusted_until_;
  }

 private:
  // Then it waits once more, since only that shows callers whose requests do not overlap.
  static constexpr int kDelaysTrusted = 100;

  Clock::duration max_delay_;
  size_t unanswered_ = 0, known_ = 0;
  Clock::time_point last_arrival_, trusted_until_ = Clock::time_point::min();
};

}  // namespace fatwood::serving
