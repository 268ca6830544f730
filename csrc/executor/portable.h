// Whether the core's own kernels can run a graph.
#pragma once

#include "csrc/kernels/registry.h"
#include "csrc/program/graph.h"

namespace fatwood::executor {

// Null unless there is one for the node's op, and for the types and ranks of its tensors.
const kernels::Row* core_kernel_for(const program::Graph& graph, const program::Node& node);

// Empty, or a sentence that names the op and the model's line.
std::string why_not_portable(const program::Graph& graph, const program::Node& node);
std::string why_not_portable(const program::Graph& graph);

}  // namespace fatwood::executor
