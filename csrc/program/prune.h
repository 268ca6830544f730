#pragma once

#include "csrc/program/graph.h"

namespace fatwood::program {

// Removes the nodes, stored weights and guards that no output needs. What stays regardless:
// changes to weights and inputs, ops that return nothing, and random ops, so that the others draw
// what they would in eager torch. With `drop_inputs`, the inputs that nothing needs go too.
Graph prune(const Graph& graph, bool drop_inputs = false);

}  // namespace fatwood::program
