#pragma once

#include "csrc/libtorch/schema.h"

namespace fatwood::libtorch {

// Takes an op's arguments from the stack, and leaves its results there.
using Adapter = void (*)(const c10::OperatorHandle& op, torch::jit::Stack& stack);

// Null for most ops. Tracing on the CPU yields a few kernels that exist only there, or that need
// more than their arguments, or care where those lie. An adapter runs such an op on any device.
Adapter adapter_for(const Schema& op, c10::DeviceType device, bool has_backward);

}  // namespace fatwood::libtorch
