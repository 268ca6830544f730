// Moves boxes of tensors between ranks. Boxing and most collectives are made of this.
#pragma once

#include "csrc/comm/group.h"

namespace fatwood::comm {

// A box of this rank's tensor, and the member that it goes to or comes from.
struct Move {
  int64_t peer;
  at::DimVector starts, sizes;
};

// The collective that carries the moves. The first takes any, and the others are often faster.
enum class Pattern {
  kAllToAll,
  kAllGather,      // Each member sends one box to all, and the boxes have one size.
  kReduceScatter,  // Each member gets boxes of one size from all, and adds them in one place.
  kBroadcast,      // One member sends one box to all.
};

struct Exchange {
  Pattern pattern;
  // Both are in the order of their peers. Two members list the boxes between them in one order.
  std::vector<Move> sends, receives;
  bool adds = false;  // Boxes that arrive overlap, and are summed.
};

// The result has that shape, and zeros where nothing arrives.
at::Tensor exchange(const at::Tensor& tensor, at::IntArrayRef shape, const Exchange& moves,
                    const Group& group);

// For an exchange that involves no other rank. The nth box sent is the nth received.
at::Tensor rearrange(const at::Tensor& tensor, at::IntArrayRef shape, const Exchange& moves);

}  // namespace fatwood::comm
