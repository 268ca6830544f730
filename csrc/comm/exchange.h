// Moves boxes of tensors between ranks. Boxing and most collectives are made of this.
#pragma once

#include "csrc/comm/group.h"

namespace fatwood::comm {

// A view of one of this rank's tensors, and the member that it goes to or comes from.
struct Move {
  int64_t peer;
  at::Tensor box;
};

// The collective that carries the moves. The first takes any, and the others are often faster.
enum class Pattern {
  kAllToAll,
  kAllGather,      // Each member sends the same boxes to all.
  kReduceScatter,  // Each member gets terms from all, whose sums replace what its boxes held.
  kBroadcast,      // One member sends one box to all.
};

Pattern pattern_named(std::string_view name);

struct Exchange {
  Pattern pattern;
  // Both are in the order of their peers. Two members list the boxes between them in one order.
  std::vector<Move> sends, receives;
  bool adds = false;  // Boxes that arrive are added to what is there.
};

// Memory for boxes that must be packed to travel. `flat` has their type and their device.
class Room {
 public:
  explicit Room(at::Tensor flat) : flat_(std::move(flat)) {}

  // The next part of it, or new memory once it is used up.
  at::Tensor take(int64_t elements);

  bool is_cpu() const { return flat_.is_cpu(); }

 private:
  at::Tensor flat_;
  int64_t used_ = 0;
};

Transfer start_exchange(const Exchange& moves, Room room, const Group& group);

// For an exchange that involves no other rank. The nth box sent is the nth received.
void rearrange(const Exchange& moves);

// A member's run of a dimension. Those of all differ by at most 1, and the longer come first.
at::Tensor share_of(const at::Tensor& tensor, int64_t dim, int64_t index, int64_t count);

// An all-reduce or a broadcast of several tensors as one. A result may be its source.
Transfer start_joined(Call call, at::TensorList sources, at::TensorList results, Room room,
                      const Group& group);

}  // namespace fatwood::comm
