#pragma once

#include "csrc/program/graph.h"

namespace fatwood::program {

// Groups the values that may share memory.
class Memories {
 public:
  explicit Memories(const Graph& graph);

  // The group's earliest value, which the others are views of.
  Slot of(Slot value) const { return roots_[value]; }

 private:
  std::vector<Slot> roots_;
};

}  // namespace fatwood::program
