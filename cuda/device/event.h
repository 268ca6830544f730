#pragma once

#include <memory>

#include "csrc/device/backend.h"

namespace fatwood::device {

// An event of the current device.
std::unique_ptr<Event> make_cuda_event();

}  // namespace fatwood::device
