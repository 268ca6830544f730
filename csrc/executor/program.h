#pragma once

#include <deque>

#include "csrc/executor/executable.h"
#include "csrc/program/file.h"

namespace fatwood::executor {

// A program's graphs and its own weights, made ready for one device. Sessions share it, and it
// never changes.
struct Program {
  Program(const program::Stored& stored, Device device);

  std::deque<Executable> executables;  // One for each graph, of all entry points.

  // Of those that calls change, it has copies as they were at first. It has no state.
  storage::Tensors tensors;
  program::Sources sources;
};

}  // namespace fatwood::executor
