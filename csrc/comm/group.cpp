#include "csrc/comm/group.h"

#include <ATen/core/dispatch/Dispatcher.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/view_as_real.h>
#include <ATen/ops/zeros.h>

#include <algorithm>
#include <cstring>
#include <torch/csrc/distributed/c10d/GroupRegistry.hpp>

#include "csrc/files/text.h"
#include "csrc/profiler/span.h"

// Torch 2.14 has new names for three collectives. The old ones are in every supported version.
#pragma GCC diagnostic ignored "-Wdeprecated-declarations"

namespace fatwood::comm {
namespace {

constexpr int64_t kClaimBytes = 512;

c10::intrusive_ptr<c10d::ProcessGroup> resolve(at::IntArrayRef ranks, const std::string& channel) {
  const std::string name = "fatwood/" + c10::Join(",", ranks) + channel;
  try {
    return c10d::resolve_process_group(name);
  } catch (const c10::Error&) {
    const auto connect = c10::Dispatcher::singleton().findSchema({"fatwood_comm::connect", ""});
    TORCH_CHECK(connect, "The ranks ", ranks, " have no process group. Register one with c10d as `",
                name, "`, or import fatwood in Python.");
    torch::jit::Stack stack{ranks, channel};
    connect->callBoxed(stack);
    return c10d::resolve_process_group(name);
  }
}

// Backends move only some types, and bytes are among them.
at::Tensor bytes_of(const at::Tensor& tensor) {
  return tensor.as_strided({tensor.numel()}, {1}).view(at::kByte);
}

// In a type that backends can add. For some integers that is a copy.
at::Tensor summable(const at::Tensor& tensor) {
  const at::ScalarType type = tensor.scalar_type();
  if (type == at::kShort || c10::isBarebonesUnsignedType(type)) {
    return tensor.to(at::kLong);
  }
  return tensor.is_complex() ? at::view_as_real(tensor) : tensor;
}

std::vector<int64_t> times(std::vector<int64_t> counts, int64_t factor) {
  for (int64_t& count : counts) {
    count *= factor;
  }
  return counts;
}

// `to` and `from` stand for the call's own.
c10::intrusive_ptr<c10d::Work> launch(c10d::ProcessGroup& group, const Call& call, at::Tensor to,
                                      at::Tensor from) {
  std::vector<at::Tensor> only{to.defined() ? to : from};
  switch (call.kind) {
    case Call::kAllReduce:
      return group.allreduce(only);
    case Call::kBroadcast: {
      c10d::BroadcastOptions options;
      options.rootRank = call.peer;
      return group.broadcast(only, options);
    }
    case Call::kAllGather:
      return group._allgather_base(to, from);
    case Call::kReduceScatter:
      return group._reduce_scatter_base(to, from);
    case Call::kAllToAll: {
      std::vector<int64_t> to_bytes = times(call.to_counts, call.to.element_size());
      std::vector<int64_t> from_bytes = times(call.from_counts, call.to.element_size());
      return group.alltoall_base(to, from, to_bytes, from_bytes);
    }
    case Call::kSend:
      return group.send(only, static_cast<int>(call.peer), 0);
    case Call::kReceive:
      return group.recv(only, static_cast<int>(call.peer), 0);
    default:
      TORCH_INTERNAL_ASSERT(false, "ranks do not reduce to a root");
  }
}

// In the order of Call::Kind.
constexpr const char* kNames[] = {"all_reduce",     "broadcast",  "reduce", "all_gather",
                                  "reduce_scatter", "all_to_all", "send",   "receive"};

template <typename Work>
auto explaining(Call::Kind kind, at::IntArrayRef ranks, const Work& work) {
  try {
    return work();
  } catch (const std::exception& error) {
    const auto* torchs = dynamic_cast<const c10::Error*>(&error);
    C10_THROW_ERROR(
        DistBackendError,
        c10::str(kNames[kind], " among the ranks ", ranks,
                 " failed. A rank may have ended, or may not have made the same call in time: see ",
                 "its output, or raise the timeout of fatwood.distributed.init. The cause: ",
                 torchs ? torchs->what_without_backtrace() : error.what()));
  }
}

}  // namespace

Group::Group(at::IntArrayRef ranks, const std::string& channel) : ranks_(ranks.vec()) {
  TORCH_CHECK_VALUE(!ranks.empty() && ranks[0] >= 0 &&
                        std::ranges::adjacent_find(ranks_, std::greater_equal()) == ranks_.end(),
                    "The ranks are ", ranks, ", and must be distinct and ascend from 0 or more.");
  // Unlike an intrusive_ptr, this lets the header do without c10d's, which are slow to compile.
  const auto group = resolve(ranks, channel);
  group_ = {group.get(), [group](c10d::ProcessGroup*) {}};
}

int64_t Group::member() const { return group_->getRank(); }

int64_t Group::member_with_rank(int64_t rank) const {
  const auto found = std::ranges::find(ranks_, rank);
  TORCH_CHECK_VALUE(found != ranks_.end(), "Rank ", rank, " is not one of ",
                    at::IntArrayRef(ranks_), ".");
  return found - ranks_.begin();
}

Transfer Group::start(const Call& call) const {
  TORCH_INTERNAL_ASSERT(call.reduction == Reduction::kSum);
  const bool adds = call.kind == Call::kAllReduce || call.kind == Call::kReduceScatter;
  const auto converted = [&](const at::Tensor& tensor) {
    return !tensor.defined() ? tensor : adds ? summable(tensor) : bytes_of(tensor);
  };
  const at::Tensor to = converted(call.to), from = converted(call.from);
  const auto work = explaining(call.kind, ranks_, [&] { return launch(*group_, call, to, from); });
  Transfer transfer;
  transfer.then([work, to, from, kind = call.kind, wanted = call.to, ranks = ranks_] {
    explaining(kind, ranks, [&] { return work->wait(); });
    if (to.defined() && !to.is_alias_of(wanted)) {
      wanted.copy_(to);
    }
  });
  return transfer;
}

void Group::agree(const std::string& claim) const {
  // A long claim is cut, and its hash stands for the rest.
  std::string text = claim.substr(0, kClaimBytes - 32);
  if (text.size() < claim.size()) {
    text += c10::str("... #", std::hex, std::hash<std::string>()(claim));
  }
  const at::Tensor own = at::zeros({kClaimBytes}, at::kByte);
  std::memcpy(own.data_ptr(), text.data(), text.size());
  const at::Tensor all = at::empty({size(), kClaimBytes}, at::kByte);
  // One round of messages, where an all-gather's ring takes one for each rank.
  const std::vector<int64_t> counts(size(), kClaimBytes);
  const profiler::Scope span("agree");
  start({.kind = Call::kAllToAll,
         .to = all.view(-1),
         .from = own.repeat({size()}),
         .to_counts = counts,
         .from_counts = counts})
      .wait();

  const auto claim_of = [&](int64_t member) {
    const char* start = static_cast<const char*>(all.data_ptr()) + member * kClaimBytes;
    return std::string(start, strnlen(start, kClaimBytes));
  };
  for (int64_t member = 1; member < size(); ++member) {
    TORCH_CHECK_VALUE(claim_of(member) == claim_of(0), "The ranks disagree. Rank ", ranks_[0],
                      " has ", files::printable(claim_of(0)), ", and rank ", ranks_[member],
                      " has ", files::printable(claim_of(member)),
                      ". Make the same calls on every rank, with the same shapes and types.");
  }
}

}  // namespace fatwood::comm
