#pragma once

#include <mutex>

#include "csrc/base/host.h"

namespace fatwood::program {

// Puts the users of some tensors in one order, on the host and on a device.
class Turns {
 public:
  // Waits until the turn before has ended, and has the current stream wait for that turn's work.
  [[nodiscard]] std::unique_lock<std::mutex> take(Device device);

 private:
  std::mutex mutex_;
  std::unique_ptr<Stream> last_;
};

}  // namespace fatwood::program
