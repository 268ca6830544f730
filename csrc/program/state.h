// The tensors that a program's calls change: its buffers, and its state, which starts as zeros.
#pragma once

#include "csrc/program/file.h"

namespace fatwood::program {

// Copies of them, as they are between two calls. State is given as its bytes in use.
storage::Tensors read_changing(const Stored& program);

// The reverse. If they do not fit, it throws a FormatError and changes nothing.
void write_changing(const Stored& program, const storage::Tensors& values);

// The same, with a session's file. It opens only for a program with the same graphs and weights.
void save_session(const Stored& program, const std::string& path);
void load_session(const Stored& program, const std::string& path);

}  // namespace fatwood::program
