#include "csrc/program/turns.h"

#include <c10/core/Event.h>
#include <c10/core/impl/DeviceGuardImplInterface.h>

namespace fatwood::program {

std::unique_lock<std::mutex> Turns::take(c10::Device device) {
  std::unique_lock lock(mutex_);
  if (!device.is_cpu()) {
    const c10::Stream stream = c10::impl::getDeviceGuardImpl(device.type())->getStream(device);
    if (last_ && *last_ != stream) {
      c10::Event done(device.type());
      done.record(*last_);
      done.block(stream);
    }
    last_ = stream;
  }
  return lock;
}

}  // namespace fatwood::program
