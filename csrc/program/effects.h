#pragma once

#include "csrc/program/graph.h"

namespace fatwood::program {

// What a run of a graph does besides giving its outputs.
class Effects {
 public:
  explicit Effects(const Graph& graph);

  // Whether a node may change that value's memory, directly or through a view.
  bool writes(Slot value) const { return is_written_[value]; }

  // The first node of the first stage that changes an input or a weight, draws random numbers or
  // may do something unseen. It is past the last node if none does.
  size_t first_lasting() const { return first_lasting_; }

 private:
  std::vector<bool> is_written_;
  size_t first_lasting_;
};

}  // namespace fatwood::program
