// The two halves of a collective in a plan's program, between which the rank computes.
//
// `start` is given the tensors to fill and room to pack them in, and returns a ticket. `wait` takes
// that and the same tensors, so the executor keeps their memory for the transfer. The ranks have
// agreed on the sizes.
#include <torch/library.h>

#include <algorithm>

#include "csrc/comm/exchange.h"
#include "csrc/profiler/span.h"

namespace fatwood::comm {
namespace {

using Numbers = at::IntArrayRef;

struct Ticket {
  explicit Ticket(std::string_view name)
      : span(std::in_place, name, [](const auto& begin) { begin({.is_async = true}); }) {}

  // A run that fails drops its tickets before another run gets its memory.
  ~Ticket() {
    while (!transfer.is_done()) {
      try {
        transfer.wait();
      } catch (const std::exception&) {  // The run has its own error to report.
      }
    }
  }

  std::optional<profiler::Scope> span;
  Transfer transfer;
};

void release(void* ticket) { delete static_cast<Ticket*>(ticket); }

at::Tensor holding(std::unique_ptr<Ticket> ticket, const at::Tensor& like) {
  const at::Tensor holder = like.new_empty(0, at::kByte);
  holder.storage().set_data_ptr_noswap({nullptr, ticket.release(), &release, like.device()});
  return holder;
}

Exchange moves_for(Pattern pattern, at::TensorList sources, at::TensorList results, Numbers divided,
                   Numbers joined, Numbers ranks, Numbers members) {
  const bool divides = pattern != Pattern::kAllGather, joins = pattern != Pattern::kReduceScatter;
  TORCH_CHECK_VALUE(
      divided.size() == divides * sources.size() && joined.size() == joins * sources.size(),
      "The collective lacks a dimension for each of its tensors.");
  Exchange moves{pattern, {}, {}};
  const int64_t count = std::ssize(ranks);
  for (int64_t peer = 0; peer < count; ++peer) {
    const int64_t index = std::ranges::find(ranks, members[peer]) - ranks.begin();
    for (size_t i = 0; i < sources.size(); ++i) {
      moves.sends.push_back(
          {peer, divides ? share_of(sources[i], divided[i], index, count) : sources[i]});
      moves.receives.push_back(
          {peer, joins ? share_of(results[i], joined[i], index, count) : results[i]});
    }
  }
  return moves;
}

// The nth of `ranks` has the nth share of each dimension, and the first is a broadcast's source.
at::Tensor start(std::string_view collective, at::TensorList sources, at::TensorList results,
                 const std::optional<at::Tensor>& given_room, Numbers divided, Numbers joined,
                 Numbers ranks) {
  const auto is_alike = [&](const at::Tensor& tensor) {
    return tensor.dtype() == sources[0].dtype() && tensor.device() == sources[0].device();
  };
  TORCH_CHECK_VALUE(!sources.empty() && sources.size() == results.size() &&
                        std::ranges::all_of(sources, is_alike) &&
                        std::ranges::all_of(results, is_alike),
                    "A collective needs a result for each source, all of one type and device.");
  const at::Tensor room = given_room ? *given_room : sources[0].new_empty(0);
  TORCH_CHECK_VALUE(is_alike(room) && room.dim() == 1 && room.is_contiguous(),
                    "A collective's room must be a vector like its tensors.");
  std::vector<int64_t> members = ranks.vec();
  std::ranges::sort(members);
  const Group group(members);
  auto ticket = std::make_unique<Ticket>(collective);
  if (collective == "all_reduce" || collective == "broadcast") {
    const Call call{.kind = collective == "broadcast" ? Call::kBroadcast : Call::kAllReduce,
                    .peer = group.member_with_rank(ranks[0])};
    ticket->transfer = start_joined(call, sources, results, Room(room), group);
  } else {
    const Exchange moves =
        moves_for(pattern_named(collective), sources, results, divided, joined, ranks, members);
    ticket->transfer = start_exchange(moves, Room(room), group);
  }
  return holding(std::move(ticket), sources[0]);
}

void wait(const at::Tensor& holder, at::TensorList /*sources*/, at::TensorList /*results*/,
          const std::optional<at::Tensor>& /*room*/) {
  Ticket* const ticket = holder.storage().data_ptr().cast_context<Ticket>(&release);
  TORCH_CHECK_VALUE(ticket, "The first argument of a wait must be what a start returned.");
  ticket->transfer.wait();
  ticket->span.reset();
}

}  // namespace

TORCH_LIBRARY_FRAGMENT(fatwood_comm, m) {
  const auto def = [&](const char* schema, auto function) {
    m.def(schema, torch::dispatch(c10::DispatchKey::CompositeExplicitAutograd, function));
  };
  def("start(str collective, Tensor[] sources, Tensor[] results, Tensor? room, int[] divided, "
      "int[] joined, int[] ranks) -> Tensor",
      &start);
  def("wait(Tensor ticket, Tensor[] sources, Tensor(a!)[] results, Tensor? room) -> ()", &wait);
}

}  // namespace fatwood::comm
