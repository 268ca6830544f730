// Programs with several graphs over one set of weights.
#pragma once

#include "csrc/program/file.h"

namespace fatwood::program {

// One program with the graphs of all, in their order, and with the same tensors. Parameters and
// buffers are matched by name, and constants by value. One that calls change keeps the value that
// it has in the first program that names it.
Stored join(const std::vector<Stored>& programs);

// Each graph of its entry point as a program of its own, with the same tensors.
std::vector<Stored> split(const Stored& program);

// Throws a FormatError unless they can share weights, and a call can try an entry point's in turn.
void check_alternatives(const Stored::Graphs& graphs);

}  // namespace fatwood::program
