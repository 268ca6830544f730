// Lets images have their channels last from one convolution to the next, while callers, and the ops
// that could tell, still see the layouts of eager torch.
//
// A value is *seen* if its strides can show: it is returned, an op such as a view or a draw depends
// on them, or a seen value inherits them. A value that is not seen may have any layout. A seen one
// is *turned* while it has other strides than the row-major ones that torch would have given it.
// Only a few ops may read a turned value, and before any other it is copied back.
#pragma once

#include "csrc/program/graph.h"
#include "csrc/program/memories.h"

namespace fatwood::executor {

enum class Freedom : uint8_t {
  kNone,       // The graph has no convolution.
  kAny,        // The layouts of its results are not seen.
  kFollowing,  // Its results are row-major in torch if its arguments are, so they may be turned.
  kTorchs,     // It must be given torch's layouts.
};

class Layouts {
 public:
  explicit Layouts(const program::Graph& graph);

  Freedom freedom_of(const program::Node& node) const;

 private:
  bool passes_on_strides(const program::Node& node) const;

  const program::Graph& graph_;
  program::Memories memories_;
  std::vector<bool> is_seen_;  // By memory. Empty if there is no convolution.
};

// The turned values of one run.
class Turned {
 public:
  explicit Turned(size_t values) : is_turned_(values) {}

  // Before a node runs. Returns whether its kernel may choose the layouts of its results.
  bool prepare(Freedom freedom, std::span<const program::Slot> read, program::Frame& frame);

  bool are_row_major_in_torch(std::span<const program::Slot> values,
                              const program::Frame& frame) const;

  // After one that could. With kFollowing, its results may now be turned.
  void note(std::span<const program::Slot> made, const program::Frame& frame);

  void restore(program::Slot value, program::Frame& frame);
  void clear() { std::fill(is_turned_.begin(), is_turned_.end(), false); }

 private:
  std::vector<bool> is_turned_;
};

}  // namespace fatwood::executor
