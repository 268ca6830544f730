#pragma once

#include <memory>
#include <set>
#include <string>

#include "csrc/program/graph.h"
#include "csrc/storage/tensor_file.h"

namespace fatwood::program {

class Turns;

// What a program's file holds. Copies share their tensors.
struct Stored {
  using Graphs = std::vector<std::shared_ptr<const Graph>>;

  // Takes from `available` the weights that the graphs store, and checks them against it.
  Stored(Graph graph, const storage::Tensors& available);
  Stored(Graphs graphs, const storage::Tensors& available);

  // The same program, as it is called through another entry point.
  Stored at_entry(const std::string& name) const;
  std::vector<std::string> entries() const;

  Graphs all;  // Only a program for inference has several. Those of an entry point lie together.

  // Those of one entry point, which is at first the first. A call runs the first that takes it.
  Graphs graphs;
  size_t place = 0;                    // Where they begin in `all`.
  std::shared_ptr<const Graph> graph;  // The first of them.

  storage::Tensors tensors;
  std::set<std::string> state;     // The tensors that start as zeros, which no file holds.
  std::set<std::string> changing;  // Those, and the others that a call may write to.
  std::shared_ptr<Turns> turns;    // Whoever uses those takes a turn.
};

// Calls may be under way. The file then has the weights as they were between two of them.
void save(const Stored& program, const std::string& path);

// A file of another kind is refused.
Stored load(const std::string& path, Kind kind);
Stored load(files::InputFile& input, Kind kind);

// The files that mapped tensors lie in.
using Sources = std::set<std::shared_ptr<const Memory::Source>>;
Sources sources_of(const storage::Tensors& tensors);

// Throws a FormatError unless `tensor` has the weight's type and shape. `holder` names its origin.
void check_fits(const Weight& weight, const Tensor& tensor, std::string_view holder);

}  // namespace fatwood::program
