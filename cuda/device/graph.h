#pragma once

#include "csrc/device/backend.h"

namespace fatwood::device {

std::unique_ptr<Graph> capture_cuda_graph(const std::function<void()>& work);

}  // namespace fatwood::device
