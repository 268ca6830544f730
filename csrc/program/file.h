#pragma once

#include <memory>
#include <string>

#include "csrc/program/graph.h"
#include "csrc/storage/tensor_file.h"

namespace fatwood::program {

// What a program's file holds.
struct Stored {
  // Takes from `available` the weights that the graph stores, and checks them against it.
  Stored(Graph graph, const storage::Tensors& available);

  std::shared_ptr<const Graph> graph;
  storage::Tensors tensors;
};

void save(const Stored& program, const std::string& path);

// A file of another kind is refused.
Stored load(const std::string& path, Kind kind);
Stored load(files::InputFile& input, Kind kind);

// Throws a FormatError unless `tensor` has the weight's type and shape. `holder` names its origin.
void check_fits(const Weight& weight, const at::Tensor& tensor, std::string_view holder);

}  // namespace fatwood::program
