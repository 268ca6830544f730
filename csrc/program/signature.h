// What a program takes and returns, as its callers see it.
#pragma once

#include <string>
#include <vector>

#include "csrc/program/graph.h"

namespace fatwood::program {

struct Stored;

struct Port {
  struct Size {
    int64_t fixed;     // -1 if it varies.
    std::string text;  // Such as "32", "batch" or "2 * batch".
    std::vector<std::string> symbols;
  };

  std::string name;
  Type type;
  std::vector<Size> shape;
  std::string description;  // Such as "float32[batch, 32]".
};

struct Signature {
  // Of the first stage. Throws if an input is a number, which only an optimizer's can be.
  explicit Signature(const Graph& graph);

  // That of the first graph, with "?" for each size that is another in a later graph.
  explicit Signature(const Stored& program);

  std::vector<Port> inputs;
  std::vector<Port> outputs;
};

}  // namespace fatwood::program
