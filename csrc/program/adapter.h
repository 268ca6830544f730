// An adapter is a checkpoint that holds only what was trained, over a base that programs hold.
#pragma once

#include "csrc/program/file.h"

namespace fatwood::program {

// Version 2 is for a checkpoint that names a base.
inline constexpr storage::Format kCheckpoint{"checkpoint", 2};

// Throws a FormatError unless a checkpoint that names that base, or none, is for the graph.
void check_base(const Graph& graph, const std::string& base);

// The adapter's values for the program's own parameters and buffers.
storage::Tensors read_adapter(const Stored& program, const std::string& path);

}  // namespace fatwood::program
