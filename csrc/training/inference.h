#pragma once

#include "csrc/program/graph.h"

namespace fatwood::training {

// The part of an eval graph that computes the named outputs, or with no names the model's own.
program::Graph inference_graph(const program::Graph& eval, const std::vector<std::string>& outputs);

}  // namespace fatwood::training
