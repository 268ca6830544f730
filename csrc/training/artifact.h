// Sessions that take their weights from a State, which must outlive them.
#pragma once

#include "csrc/executor/session.h"
#include "csrc/training/state.h"

namespace fatwood::training {

// Loads a program, and checks it against the state. It changes nothing.
std::unique_ptr<executor::Session> open_artifact(const std::string& path, program::Kind kind,
                                                 State& state, Device device,
                                                 bool cuda_graph = false);

// Once the state is on the device, and has the optimizer's moments.
void bind_state(executor::Session& session, State& state);

// Throws a FormatError that says that the file at `path` belongs to other artifacts.
[[noreturn]] void refuse_mismatch(const std::string& path, const std::string& reason);

}  // namespace fatwood::training
