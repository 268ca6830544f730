// Checkpoint files. docs/formats.md describes them.
#pragma once

#include "csrc/training/state.h"

namespace fatwood::training {

State load_state(const std::string& path);

// The optimizer's state comes with the gradients that are still being accumulated.
void save_state(const State& state, const std::string& path, bool with_optimizer);

}  // namespace fatwood::training
