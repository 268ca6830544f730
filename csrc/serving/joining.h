// Where a program has its batch size, and which requests may run as one.
#pragma once

#include <span>

#include "csrc/program/file.h"
#include "csrc/program/signature.h"

namespace fatwood::serving {

using Axes = std::vector<int64_t>;

class Joining {
 public:
  // `proofs` has one for each graph, or is empty to take the graphs' own. Throws, with the way to
  // export one, unless the program has a symbolic batch size and keeps nothing of a request.
  Joining(const program::Stored& program, std::span<const storage::Json> proofs);

  // Empty if requests are joined, for one of the graphs at least.
  const std::string& why_not() const { return graphs_[usual_].why_apart; }

  bool joins(size_t graph) const;

  // The graph that most requests are expected to take. The next four are of that one.
  size_t usual() const { return usual_; }
  const program::Signature& signature() const { return graphs_[usual_].signature; }
  int64_t least_rows() const { return graphs_[usual_].least_rows; }
  const Axes& input_axes() const { return graphs_[usual_].input_axes; }
  const Axes& output_axes() const { return graphs_[usual_].output_axes; }

  // Throws unless `other` takes and returns the same.
  void check_replaceable_by(const Joining& other) const;

  // Throws unless a graph has inputs of those types and fixed sizes. It returns how many rows
  // they have, unless they lack the batch's dimension or differ in it.
  std::optional<int64_t> check(const TensorList& inputs) const;

  // The first graph that takes inputs of those shapes.
  std::optional<size_t> graph_of(const TensorList& inputs) const;

  // The graph that may run those requests as `joined`, since each alone would try it first.
  std::optional<size_t> graph_for(std::span<const TensorList* const> requests,
                                  const TensorList& joined) const;

 private:
  struct Alternative {
    std::shared_ptr<const program::Graph> graph;
    program::Signature signature;
    Axes input_axes = {}, output_axes = {};  // Empty if it has no batch size.
    std::string why_apart = {};
    int64_t least_rows = 1;                               // A request with fewer runs alone.
    std::vector<const program::Expression*> guards = {};  // Those on the inputs' sizes.

    int64_t check(const TensorList& inputs) const;
    bool takes(const TensorList& inputs) const;
  };

  std::vector<Alternative> graphs_;
  size_t usual_ = 0;  // The first whose rows are independent, or else that has a batch size.
};

}  // namespace fatwood::serving
