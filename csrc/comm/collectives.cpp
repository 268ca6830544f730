// The ops of the library fatwood_comm. Their shapes and gradients are in Python, which traces them.
// Each first checks that the ranks agree, unless a plan that they share has settled that.
#include <ATen/ops/empty.h>
#include <ATen/ops/zeros.h>
#include <torch/library.h>

#include "csrc/comm/exchange.h"
#include "csrc/libtorch/tensors.h"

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

// For each member, the whole of a tensor of that shape.
std::vector<Move> wholes(at::IntArrayRef shape, int64_t members) {
  std::vector<Move> moves;
  for (int64_t peer = 0; peer < members; ++peer) {
    moves.push_back({peer, at::DimVector(shape.size(), 0), at::DimVector(shape)});
  }
  return moves;
}

// For each member, its equal share along `dim`.
std::vector<Move> shares(at::IntArrayRef shape, int64_t dim, int64_t members) {
  TORCH_CHECK_VALUE(shape[dim] % members == 0, "Dimension ", dim, " of ", shape, " does not ",
                    "divide among ", members, " ranks. For uneven pieces, use a global tensor.");
  std::vector<Move> moves = wholes(shape, members);
  for (Move& move : moves) {
    move.sizes[dim] /= members;
    move.starts[dim] = move.peer * move.sizes[dim];
  }
  return moves;
}

int64_t wrapped(int64_t dim, const at::Tensor& tensor) {
  return c10::maybe_wrap_dim(dim, tensor.dim(), /*wrap_scalar=*/false);
}

at::Tensor all_reduce(const at::Tensor& tensor, Ranks ranks, bool checks) {
  const Group group = checks ? agreed(ranks, "all_reduce", tensor) : Group(ranks);
  at::Tensor result = dense_copy(tensor);
  group.all_reduce(result);
  return result;
}

at::Tensor all_gather(const at::Tensor& tensor, int64_t dim, Ranks ranks) {
  const Group group = agreed(ranks, "all_gather", tensor, " along ", dim);
  at::DimVector shape(tensor.sizes());
  shape[dim = wrapped(dim, tensor)] *= group.size();
  return exchange(
      tensor, shape,
      {Pattern::kAllGather, wholes(tensor.sizes(), group.size()), shares(shape, dim, group.size())},
      group);
}

at::Tensor reduce_scatter(const at::Tensor& tensor, int64_t dim, Ranks ranks) {
  const Group group = agreed(ranks, "reduce_scatter", tensor, " along ", dim);
  const std::vector<Move> sends = shares(tensor.sizes(), wrapped(dim, tensor), group.size());
  const at::IntArrayRef shape = sends[0].sizes;
  return exchange(tensor, shape,
                  {Pattern::kReduceScatter, sends, wholes(shape, group.size()), true}, group);
}

at::Tensor all_to_all(const at::Tensor& tensor, int64_t split_dim, int64_t concat_dim,
                      Ranks ranks) {
  const Group group = agreed(ranks, "all_to_all", tensor, " from ", split_dim, " to ", concat_dim);
  const std::vector<Move> sends = shares(tensor.sizes(), wrapped(split_dim, tensor), group.size());
  at::DimVector shape = sends[0].sizes;
  shape[concat_dim = wrapped(concat_dim, tensor)] *= group.size();
  return exchange(tensor, shape,
                  {Pattern::kAllToAll, sends, shares(shape, concat_dim, group.size())}, group);
}

at::Tensor broadcast(const at::Tensor& tensor, int64_t source, Ranks ranks) {
  const Group group = agreed(ranks, "broadcast", tensor, " from rank ", source);
  at::Tensor result = dense_copy(tensor);
  group.broadcast(result, group.member_with_rank(source));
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
  group.send(dense_copy(tensor), group.member_with_rank(target));
  return at::zeros({}, tensor.options());
}

at::Tensor receive(const at::Tensor& like, int64_t source, int64_t target) {
  const Group group = pair_for(like, source, target, target);
  at::Tensor result = at::empty(like.sizes(), like.options());
  group.receive(result, group.member_with_rank(source));
  return result;
}

// Each move is its peer, then its starts, then its sizes.
std::vector<Move> read_moves(at::IntArrayRef numbers, size_t rank) {
  const size_t length = 1 + 2 * rank;
  TORCH_CHECK_VALUE(numbers.size() % length == 0, "The moves do not fit the tensor's dimensions.");
  std::vector<Move> moves;
  for (size_t i = 0; i < numbers.size(); i += length) {
    moves.push_back({numbers[i], at::DimVector(numbers.slice(i + 1, rank)),
                     at::DimVector(numbers.slice(i + 1 + rank, rank))});
  }
  return moves;
}

Pattern pattern_named(std::string_view name) {
  constexpr std::string_view kNames[] = {"all_to_all", "all_gather", "reduce_scatter", "broadcast"};
  const auto found = std::ranges::find(kNames, name);
  TORCH_CHECK_VALUE(found != std::end(kNames), "An exchange has an unknown pattern.");
  return static_cast<Pattern>(found - kNames);
}

at::Tensor exchange_boxes(const at::Tensor& tensor, at::IntArrayRef shape, std::string_view pattern,
                          at::IntArrayRef sends, at::IntArrayRef receives, bool adds, Ranks ranks) {
  const Exchange moves{pattern_named(pattern), read_moves(sends, tensor.dim()),
                       read_moves(receives, shape.size()), adds};
  return ranks.size() == 1 ? rearrange(tensor, shape, moves)
                           : exchange(tensor, shape, moves, Group(ranks));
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
