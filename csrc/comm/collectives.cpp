// The collectives that users call. Their shapes and gradients are in Python, which traces them.
// Each first checks that the ranks agree, unless a plan that they share has settled that.
#include <ATen/ops/empty.h>
#include <ATen/ops/zeros.h>
#include <torch/library.h>

#include "csrc/comm/exchange.h"
#include "csrc/libtorch/tensors.h"
#include "csrc/profiler/span.h"

namespace fatwood::comm {
namespace {

using Ranks = at::IntArrayRef;

template <typename... Details>
Group agreed(Ranks ranks, const char* name, const at::Tensor& tensor, const Details&... details) {
  Group group(ranks);
  group.agree(c10::str(name, " of ", libtorch::describe(tensor), " on ",
                       c10::DeviceTypeName(tensor.device().type(), true), details...));
  return group;
}

at::Tensor dense_copy(const at::Tensor& tensor) {
  return at::empty(tensor.sizes(), tensor.options()).copy_(tensor);
}

void complete(const char* name, const Call& call, const Group& group) {
  const profiler::Scope span(name);
  group.start(call).wait();
}

void complete(std::string_view name, const Exchange& moves, const at::Tensor& like,
              const Group& group) {
  const profiler::Scope span(name);
  start_exchange(moves, Room(like.new_empty(0)), group).wait();
}

// For each member, the whole tensor.
std::vector<Move> wholes(const at::Tensor& tensor, int64_t members) {
  std::vector<Move> moves;
  for (int64_t peer = 0; peer < members; ++peer) {
    moves.push_back({peer, tensor});
  }
  return moves;
}

// For each member, its equal share along `dim`.
std::vector<Move> shares(const at::Tensor& tensor, int64_t dim, int64_t members) {
  TORCH_CHECK_VALUE(tensor.size(dim) % members == 0, "Dimension ", dim, " of ", tensor.sizes(),
                    " does not divide among ", members,
                    " ranks. For uneven pieces, use a global tensor.");
  std::vector<Move> moves = wholes(tensor, members);
  for (Move& move : moves) {
    move.box = share_of(tensor, dim, move.peer, members);
  }
  return moves;
}

// With room for that many of `piece` along `dim`.
at::Tensor room_for(const at::Tensor& piece, int64_t dim, int64_t count) {
  at::DimVector shape(piece.sizes());
  shape[dim] *= count;
  return at::empty(shape, piece.options());
}

int64_t wrapped(int64_t dim, const at::Tensor& tensor) {
  return c10::maybe_wrap_dim(dim, tensor.dim(), /*wrap_scalar=*/false);
}

at::Tensor all_reduce(const at::Tensor& tensor, Ranks ranks, bool checks) {
  const Group group = checks ? agreed(ranks, "all_reduce", tensor) : Group(ranks);
  at::Tensor result = dense_copy(tensor);
  complete("all_reduce", {.kind = Call::kAllReduce, .to = result}, group);
  return result;
}

at::Tensor all_gather(const at::Tensor& tensor, int64_t dim, Ranks ranks) {
  const Group group = agreed(ranks, "all_gather", tensor, " along ", dim);
  const int64_t count = group.size();
  const at::Tensor result = room_for(tensor, dim = wrapped(dim, tensor), count);
  complete("all_gather", {Pattern::kAllGather, wholes(tensor, count), shares(result, dim, count)},
           tensor, group);
  return result;
}

at::Tensor reduce_scatter(const at::Tensor& tensor, int64_t dim, Ranks ranks) {
  const Group group = agreed(ranks, "reduce_scatter", tensor, " along ", dim);
  const std::vector<Move> sends = shares(tensor, wrapped(dim, tensor), group.size());
  const at::Tensor result = at::empty(sends[0].box.sizes(), tensor.options());
  complete("reduce_scatter", {Pattern::kReduceScatter, sends, wholes(result, group.size())}, tensor,
           group);
  return result;
}

at::Tensor all_to_all(const at::Tensor& tensor, int64_t split_dim, int64_t concat_dim,
                      Ranks ranks) {
  const Group group = agreed(ranks, "all_to_all", tensor, " from ", split_dim, " to ", concat_dim);
  const int64_t count = group.size(), dim = wrapped(concat_dim, tensor);
  const std::vector<Move> sends = shares(tensor, wrapped(split_dim, tensor), count);
  const at::Tensor result = room_for(sends[0].box, dim, count);
  complete("all_to_all", {Pattern::kAllToAll, sends, shares(result, dim, count)}, tensor, group);
  return result;
}

at::Tensor broadcast(const at::Tensor& tensor, int64_t source, Ranks ranks) {
  const Group group = agreed(ranks, "broadcast", tensor, " from rank ", source);
  at::Tensor result = dense_copy(tensor);
  const int64_t root = group.member_with_rank(source);
  complete("broadcast", {.kind = Call::kBroadcast, .to = result, .peer = root}, group);
  return result;
}

Group pair_for(const at::Tensor& tensor, int64_t source, int64_t target, int64_t own) {
  const std::vector<int64_t> ranks{std::min(source, target), std::max(source, target)};
  Group group = agreed(ranks, "a transfer", tensor, " from rank ", source, " to rank ", target);
  TORCH_CHECK_VALUE(group.member() == group.member_with_rank(own), "This end of the transfer ",
                    "belongs to rank ", own, ". Run the program on the rank that exported it.");
  return group;
}

at::Tensor send(const at::Tensor& tensor, int64_t source, int64_t target) {
  const Group group = pair_for(tensor, source, target, source);
  const int64_t peer = group.member_with_rank(target);
  complete("send", {.kind = Call::kSend, .from = dense_copy(tensor), .peer = peer}, group);
  return at::zeros({}, tensor.options());
}

at::Tensor receive(const at::Tensor& like, int64_t source, int64_t target) {
  const Group group = pair_for(like, source, target, target);
  at::Tensor result = at::empty(like.sizes(), like.options());
  const int64_t peer = group.member_with_rank(source);
  complete("receive", {.kind = Call::kReceive, .to = result, .peer = peer}, group);
  return result;
}

// Each move is its peer, then its starts, then its sizes.
std::vector<Move> read_moves(at::IntArrayRef numbers, const at::Tensor& tensor) {
  const size_t rank = tensor.dim(), length = 1 + 2 * rank;
  TORCH_CHECK_VALUE(numbers.size() % length == 0, "The moves do not fit the tensor's dimensions.");
  std::vector<Move> moves;
  for (size_t i = 0; i < numbers.size(); i += length) {
    at::Tensor box = tensor;
    for (size_t dim = 0; dim < rank; ++dim) {
      box = box.narrow(dim, numbers[i + 1 + dim], numbers[i + 1 + rank + dim]);
    }
    moves.push_back({numbers[i], box});
  }
  return moves;
}

// The result has that shape, and zeros where nothing arrives.
at::Tensor exchange_boxes(const at::Tensor& tensor, at::IntArrayRef shape, std::string_view pattern,
                          at::IntArrayRef sends, at::IntArrayRef receives, bool adds, Ranks ranks) {
  const at::Tensor result = at::empty(shape, tensor.options());
  const Exchange moves{pattern_named(pattern), read_moves(sends, tensor),
                       read_moves(receives, result), adds};
  int64_t arriving = 0;
  for (const Move& move : moves.receives) {
    arriving += move.box.numel();
  }
  if (adds || arriving != result.numel()) {
    result.zero_();
  }
  ranks.size() == 1 ? rearrange(moves) : complete(pattern, moves, tensor, Group(ranks));
  return result;
}

}  // namespace

TORCH_LIBRARY_FRAGMENT(fatwood_comm, m) {
  const auto def = [&](const char* schema, auto function) {
    m.def(schema, torch::dispatch(c10::DispatchKey::CompositeExplicitAutograd, function));
  };
  def("all_reduce(Tensor self, int[] ranks, bool checks=True) -> Tensor", &all_reduce);
  def("all_gather(Tensor self, int dim, int[] ranks) -> Tensor", &all_gather);
  def("reduce_scatter(Tensor self, int dim, int[] ranks) -> Tensor", &reduce_scatter);
  def("all_to_all(Tensor self, int split_dim, int concat_dim, int[] ranks) -> Tensor", &all_to_all);
  def("broadcast(Tensor self, int source, int[] ranks) -> Tensor", &broadcast);
  def("send(Tensor self, int source, int target) -> Tensor", &send);
  def("receive(Tensor like, int source, int target) -> Tensor", &receive);
  def("exchange(Tensor self, int[] shape, str pattern, int[] sends, int[] receives, bool adds, "
      "int[] ranks) -> Tensor",
      &exchange_boxes);
  def("agree(str claim, int[] ranks) -> ()",
      [](const std::string& claim, Ranks ranks) { Group(ranks).agree(claim); });
}

}  // namespace fatwood::comm
