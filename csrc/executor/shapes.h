#pragma once

#include "csrc/program/graph.h"

namespace fatwood::executor {

// Throws a GuardError unless the results that a node has just given have the graph's shapes. Later
// nodes compute with those, and tracing can get them wrong, above all for sizes of 0 and 1.
void check_shapes(const program::Graph& graph, const program::Node& node,
                  const program::Frame& frame);

}  // namespace fatwood::executor
