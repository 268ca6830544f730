#pragma once

#include <span>

#include "csrc/program/file.h"

namespace fatwood::program {

// A training program whose backward pass is several stages, so that a caller gets some gradients
// while others are still to come. It is never saved. `ends` has the number of the pass's nodes that
// have run by the end of each stage, and `parts` has the stage of each gradient.
Stored with_backward_in_parts(const Stored& stored, std::span<const size_t> ends,
                              std::span<const size_t> parts);

}  // namespace fatwood::program
