#include "csrc/comm/transport.h"

#include <algorithm>
#include <iterator>

namespace fatwood::comm {

void Transfer::then(Transfer later) { std::ranges::move(later.steps_, std::back_inserter(steps_)); }

void Transfer::wait() {
  while (!steps_.empty()) {
    const std::function<void()> step = std::move(steps_.front());
    steps_.pop_front();
    step();
  }
}

}  // namespace fatwood::comm
