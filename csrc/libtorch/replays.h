#pragma once

#include "csrc/program/provider.h"

namespace fatwood::libtorch {

// The first two calls with some shapes run plainly. The second then captures, since its thread now
// has the libraries' handles and plans, which cannot be made during a capture. If capturing fails,
// calls stay plain. A call on another stream waits for all that the last one's has queued.
std::unique_ptr<program::Replays> make_replays(Device gpu);

}  // namespace fatwood::libtorch
