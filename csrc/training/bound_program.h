#pragma once

#include "csrc/executor/executable.h"
#include "csrc/program/file.h"
#include "csrc/training/state.h"

namespace fatwood::training {

// A program that takes its weights from a State, which must outlive it.
struct BoundProgram {
  // Checks the program against the state, and changes nothing.
  BoundProgram(const std::string& path, program::Kind kind, State& state, c10::Device device);

  // Takes the tensors, once the state is on the device and has the optimizer's moments.
  void bind(State& state);

  const program::Graph& graph() const { return executable.graph(); }

  program::Stored stored;
  executor::Executable executable;
  std::vector<at::Tensor> weights;
};

// Throws a FormatError that says that the file at `path` belongs to other artifacts.
[[noreturn]] void refuse_mismatch(const std::string& path, const std::string& reason);

}  // namespace fatwood::training
