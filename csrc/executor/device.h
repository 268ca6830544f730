#pragma once

#include <c10/core/Device.h>

#include <string>

namespace fatwood::executor {

// "cpu", "cuda" or "cuda:1", checked against this build and this machine. The result has an index
// if it is a GPU.
c10::Device device_named(const std::string& name);

}  // namespace fatwood::executor
