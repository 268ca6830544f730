#pragma once

#include "csrc/executor/executable.h"

namespace fatwood::executor {

// Throws, with the cause, unless its runs can be captured as a CUDA graph.
void check_replayable(const Executable& executable);

}  // namespace fatwood::executor
