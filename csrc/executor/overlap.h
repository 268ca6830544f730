#pragma once

#include "csrc/program/effects.h"

namespace fatwood::executor {

// Two values of which a graph's passes assumed that a write to one leaves the other alone.
struct AssumedApart {
  program::Slot first, second;
  std::string names;
};

std::vector<AssumedApart> assumed_apart(const program::Graph& graph,
                                        const program::Effects& effects);

// Throws if they have a byte in common.
void check_apart(const AssumedApart& pair, const program::Frame& frame);

}  // namespace fatwood::executor
