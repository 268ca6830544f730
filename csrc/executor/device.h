#pragma once

#include <string>

#include "csrc/base/device.h"

namespace fatwood::executor {

// "cpu", "cuda" or "cuda:1", checked against this build and this machine. The result has an index
// if it is a GPU.
Device device_named(const std::string& name);

}  // namespace fatwood::executor
