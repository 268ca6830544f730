#include "csrc/comm/exchange.h"

#include <ATen/ops/empty.h>
#include <ATen/ops/zeros.h>
#include <c10/util/accumulate.h>

#include <span>

namespace fatwood::comm {
namespace {

using Moves = std::span<const Move>;

int64_t volume(const Move& move) { return c10::multiply_integers(move.sizes); }

int64_t volume(Moves moves) {
  int64_t sum = 0;
  for (const Move& move : moves) {
    sum += volume(move);
  }
  return sum;
}

at::Tensor box_of(at::Tensor tensor, const Move& move) {
  for (int64_t i = 0; i < tensor.dim(); ++i) {
    tensor = tensor.narrow(i, move.starts[i], move.sizes[i]);
  }
  return tensor;
}

// The boxes as one flat view, if they lie in memory one after another.
at::Tensor run_of(const at::Tensor& tensor, Moves moves) {
  if (moves.empty() || tensor.is_conj() || tensor.is_neg()) {
    return {};
  }
  const int64_t start = box_of(tensor, moves[0]).storage_offset();
  int64_t end = start;
  for (const Move& move : moves) {
    const at::Tensor box = box_of(tensor, move);
    if (!box.is_contiguous() || box.storage_offset() != end) {
      return {};
    }
    end += box.numel();
  }
  return tensor.as_strided({end - start}, {1}, start);
}

// Calls `use` with each box of `tensor`, and that box's part of `flat`.
template <typename Use>
void pair_up(const at::Tensor& tensor, const at::Tensor& flat, Moves moves, const Use& use) {
  int64_t offset = 0;
  for (const Move& move : moves) {
    use(box_of(tensor, move), flat.narrow(0, offset, volume(move)).view(move.sizes));
    offset += volume(move);
  }
}

at::Tensor pack(const at::Tensor& tensor, Moves moves) {
  at::Tensor flat = run_of(tensor, moves);
  if (!flat.defined()) {
    flat = at::empty({volume(moves)}, tensor.options());
    pair_up(tensor, flat, moves, [](const auto& box, const auto& part) { part.copy_(box); });
  }
  return flat;
}

std::vector<int64_t> counts_of(Moves moves, int64_t members) {
  std::vector<int64_t> counts(members);
  int64_t last = 0;
  for (const Move& move : moves) {
    TORCH_CHECK_VALUE(last <= move.peer && move.peer < members,
                      "The peers of an exchange must be members of its group, in order.");
    counts[last = move.peer] += volume(move);
  }
  return counts;
}

at::Tensor result_for(const at::Tensor& tensor, at::IntArrayRef shape, Moves receives, bool adds) {
  const bool is_covered = !adds && volume(receives) == c10::multiply_integers(shape);
  return is_covered ? at::empty(shape, tensor.options()) : at::zeros(shape, tensor.options());
}

void place(const at::Tensor& box, const at::Tensor& values, bool adds) {
  adds ? box.add_(values) : box.copy_(values);
}

}  // namespace

at::Tensor exchange(const at::Tensor& tensor, at::IntArrayRef shape, const Exchange& moves,
                    const Group& group) {
  Moves sends = moves.sends, receives = moves.receives;
  // gloo's reduce-scatter is an all-reduce, which moves twice as much as an all-to-all.
  const bool is_emulated = moves.pattern == Pattern::kReduceScatter && tensor.is_cpu();
  const Pattern pattern = is_emulated ? Pattern::kAllToAll : moves.pattern;
  TORCH_CHECK_VALUE(pattern == Pattern::kAllToAll || !receives.empty() ||
                        (pattern == Pattern::kBroadcast && !sends.empty()),
                    "The exchange does not have the pattern that it names.");
  if (pattern == Pattern::kReduceScatter) {
    receives = receives.first(1);
  } else if (pattern != Pattern::kAllToAll && !sends.empty()) {
    sends = sends.first(1);
  }
  const bool adds = moves.adds && receives.size() > 1;

  const at::Tensor from = pack(tensor, sends);
  const at::Tensor result = result_for(tensor, shape, receives, adds);
  const at::Tensor in_place = adds ? at::Tensor() : run_of(result, receives);
  const at::Tensor to =
      in_place.defined() ? in_place : at::empty({volume(receives)}, tensor.options());
  switch (pattern) {
    case Pattern::kAllToAll:
      group.all_to_all(to, from, counts_of(receives, group.size()), counts_of(sends, group.size()));
      break;
    case Pattern::kAllGather:
      group.all_gather(to, from);
      break;
    case Pattern::kReduceScatter:
      group.reduce_scatter(to, from);
      break;
    case Pattern::kBroadcast:
      if (sends.empty()) {
        group.broadcast(to, receives[0].peer);
      } else {
        group.broadcast(receives.empty() ? from : to.copy_(from), group.member());
      }
  }
  if (!in_place.defined()) {
    pair_up(result, to, receives,
            [&](const auto& box, const auto& part) { place(box, part, adds); });
  }
  return result;
}

at::Tensor rearrange(const at::Tensor& tensor, at::IntArrayRef shape, const Exchange& moves) {
  TORCH_CHECK_VALUE(moves.sends.size() == moves.receives.size(),
                    "A rank on its own must receive each box that it sends.");
  const at::Tensor result = result_for(tensor, shape, moves.receives, moves.adds);
  for (size_t i = 0; i < moves.sends.size(); ++i) {
    place(box_of(result, moves.receives[i]), box_of(tensor, moves.sends[i]), moves.adds);
  }
  return result;
}

}  // namespace fatwood::comm
