#include "csrc/comm/exchange.h"

#include <ATen/ops/empty.h>

#include <algorithm>
#include <span>

namespace fatwood::comm {
namespace {

using Moves = std::span<const Move>;

int64_t volume(Moves moves) {
  int64_t sum = 0;
  for (const Move& move : moves) {
    sum += move.box.numel();
  }
  return sum;
}

Moves of_peer(Moves moves, int64_t peer) {
  const auto found = std::ranges::equal_range(moves, peer, {}, &Move::peer);
  return {found.begin(), found.end()};
}

std::vector<int64_t> counts_of(Moves moves, int64_t members) {
  std::vector<int64_t> counts(members);
  int64_t last = 0;
  for (const Move& move : moves) {
    TORCH_CHECK_VALUE(last <= move.peer && move.peer < members,
                      "The peers of an exchange must be members of its group, in order.");
    counts[last = move.peer] += move.box.numel();
  }
  return counts;
}

// The boxes as one flat view, if they lie in memory one after another.
at::Tensor run_of(Moves moves) {
  if (moves.empty()) {
    return {};
  }
  const at::Tensor& first = moves[0].box;
  int64_t end = first.storage_offset();
  for (const auto& [_, box] : moves) {
    if (box.is_conj() || box.is_neg() || !box.is_contiguous() || !box.is_alias_of(first) ||
        box.storage_offset() != end) {
      return {};
    }
    end += box.numel();
  }
  return first.as_strided({end - first.storage_offset()}, {1});
}

// Calls `use` with each box, and that box's part of `flat`.
template <typename Use>
void pair_up(Moves moves, const at::Tensor& flat, const Use& use) {
  int64_t offset = 0;
  for (const auto& [_, box] : moves) {
    use(box, flat.narrow(0, offset, box.numel()).view(box.sizes()));
    offset += box.numel();
  }
}

void place(const at::Tensor& box, const at::Tensor& values, bool adds) {
  if (adds) {
    box.add_(values);
  } else if (box.const_data_ptr() != values.const_data_ptr()) {  // Or it works in place.
    box.copy_(values);
  }
}

at::Tensor pack(Moves moves, Room& room) {
  at::Tensor flat = run_of(moves);
  if (!flat.defined()) {
    flat = room.take(volume(moves));
    pair_up(moves, flat, [](const auto& box, const auto& part) { part.copy_(box); });
  }
  return flat;
}

// `start` is given a flat tensor to fill, which is the boxes' own memory if it can be.
template <typename Start>
Transfer filling(Moves moves, bool adds, Room& room, const Start& start) {
  if (const at::Tensor run = adds ? at::Tensor() : run_of(moves); run.defined()) {
    return start(run);
  }
  const at::Tensor flat = room.take(volume(moves));
  Transfer transfer = start(flat);
  transfer.then([flat, adds, kept = std::vector(moves.begin(), moves.end())] {
    pair_up(kept, flat, [&](const auto& box, const auto& part) { place(box, part, adds); });
  });
  return transfer;
}

void place_own(Moves sends, Moves receives, bool adds) {
  TORCH_CHECK_VALUE(sends.size() == receives.size(),
                    "A rank must receive each box that it sends to itself.");
  for (size_t i = 0; i < sends.size(); ++i) {
    place(receives[i].box, sends[i].box, adds);
  }
}

// gloo's all-gather copies its result, and its reduce-scatter is a whole all-reduce. A message for
// each peer goes straight from box to box.
Transfer peer_by_peer(const Exchange& moves, Room& room, const Group& group) {
  const bool sums = moves.pattern == Pattern::kReduceScatter;
  const int64_t own = group.member(), count = group.size();
  Transfer transfer;
  for (int64_t turn = 0; turn < count; ++turn) {
    // Ranks that each work out the same sum must round alike, so they take its terms in one order.
    const int64_t peer = sums ? (own + 1 + turn) % count : turn;
    const bool adds = sums ? turn > 0 : moves.adds;
    const Moves receives = of_peer(moves.receives, peer);
    if (peer == own) {
      const Moves sends = of_peer(moves.sends, own);
      transfer.then(
          [adds, from = std::vector(sends.begin(), sends.end()),
           to = std::vector(receives.begin(), receives.end())] { place_own(from, to, adds); });
    } else if (volume(receives)) {
      transfer.then(filling(receives, adds, room, [&](const at::Tensor& flat) {
        return group.start({.kind = Call::kReceive, .to = flat, .peer = peer});
      }));
    }
  }
  at::Tensor flat;
  for (int64_t turn = 1; turn < count; ++turn) {
    const int64_t peer = (own + count - turn) % count;
    if (const Moves sends = of_peer(moves.sends, peer); volume(sends)) {
      flat = flat.defined() && moves.pattern == Pattern::kAllGather ? flat : pack(sends, room);
      transfer.then(group.start({.kind = Call::kSend, .from = flat, .peer = peer}));
    }
  }
  return transfer;
}

Transfer broadcast(Moves sends, Moves receives, Room& room, const Group& group) {
  TORCH_CHECK_VALUE(!receives.empty() || !sends.empty(), "The broadcast has no box.");
  if (sends.empty()) {
    return filling(receives, false, room, [&](const at::Tensor& flat) {
      return group.start({.kind = Call::kBroadcast, .to = flat, .peer = receives[0].peer});
    });
  }
  Transfer transfer = group.start(
      {.kind = Call::kBroadcast, .to = pack(sends.first(1), room), .peer = group.member()});
  place_own(sends.first(std::min<size_t>(receives.size(), 1)), receives, false);
  return transfer;
}

}  // namespace

at::Tensor Room::take(int64_t elements) {
  if (elements > flat_.numel() - used_) {
    return at::empty({elements}, flat_.options());
  }
  used_ += elements;
  return flat_.narrow(0, used_ - elements, elements);
}

Pattern pattern_named(std::string_view name) {
  constexpr std::string_view kNames[] = {"all_to_all", "all_gather", "reduce_scatter", "broadcast"};
  const auto found = std::ranges::find(kNames, name);
  TORCH_CHECK_VALUE(found != std::end(kNames), "An exchange has an unknown pattern.");
  return static_cast<Pattern>(found - kNames);
}

Transfer start_exchange(const Exchange& moves, Room room, const Group& group) {
  const Moves sends = moves.sends, receives = moves.receives;
  Call call{.kind = Call::kAllToAll,
            .to_counts = counts_of(receives, group.size()),
            .from_counts = counts_of(sends, group.size())};
  if (moves.pattern == Pattern::kBroadcast) {
    return broadcast(sends, receives, room, group);
  }
  if (room.is_cpu()) {
    return peer_by_peer(moves, room, group);
  }
  const auto start = [&](const at::Tensor& flat) {
    call.to = flat;
    return group.start(call);
  };
  // In these two patterns, every member knows the sizes of all.
  const auto is_even = [](const std::vector<int64_t>& counts) {
    return std::ranges::count(counts, counts[0]) == std::ssize(counts);
  };
  const bool gathers = moves.pattern == Pattern::kAllGather && is_even(call.to_counts);
  call.from = pack(gathers ? of_peer(sends, 0) : sends, room);
  if (moves.pattern != Pattern::kReduceScatter) {
    call.kind = gathers ? Call::kAllGather : Call::kAllToAll;
    return filling(receives, moves.adds, room, start);
  }
  if (is_even(call.from_counts)) {
    call.kind = Call::kReduceScatter;
    return filling(of_peer(receives, 0), false, room, start);
  }
  for (const Move& move : of_peer(receives, 0)) {
    move.box.zero_();
  }
  return filling(receives, true, room, start);
}

void rearrange(const Exchange& moves) { place_own(moves.sends, moves.receives, moves.adds); }

at::Tensor share_of(const at::Tensor& tensor, int64_t dim, int64_t index, int64_t count) {
  const int64_t length = tensor.size(dim) / count, longer = tensor.size(dim) % count;
  return tensor.narrow(dim, index * length + std::min(index, longer), length + (index < longer));
}

Transfer start_joined(Call call, at::TensorList sources, at::TensorList results, Room room,
                      const Group& group) {
  std::vector<Move> from, to;
  for (size_t i = 0; i < sources.size(); ++i) {
    from.push_back({0, sources[i]});
    to.push_back({0, results[i]});
  }
  return filling(to, false, room, [&](const at::Tensor& flat) {
    pair_up(from, flat, [](const auto& box, const auto& part) { place(part, box, false); });
    call.to = flat;
    return group.start(call);
  });
}

}  // namespace fatwood::comm
