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

c10::intrusive_ptr<c10d::ProcessGroup> resolve(at::IntArrayRef ranks) {
  const std::string name = "fatwood/" + c10::Join(",", ranks);
  try {
    return c10d::resolve_process_group(name);
  } catch (const c10::Error&) {
    const auto connect = c10::Dispatcher::singleton().findSchema({"fatwood_comm::connect", ""});
    TORCH_CHECK(connect, "The ranks ", ranks, " have no process group. Register one with c10d as `",
                name, "`, or import fatwood in Python.");
    torch::jit::Stack stack{ranks};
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

void copy_back(const at::Tensor& tensor, const at::Tensor& sums) {
  if (!sums.is_alias_of(tensor)) {
    tensor.copy_(sums);
  }
}

}  // namespace

Group::Group(at::IntArrayRef ranks) : ranks_(ranks.vec()) {
  TORCH_CHECK_VALUE(!ranks.empty() && ranks[0] >= 0 &&
                        std::ranges::adjacent_find(ranks_, std::greater_equal()) == ranks_.end(),
                    "The ranks are ", ranks, ", and must be distinct and ascend from 0 or more.");
  // Unlike an intrusive_ptr, this lets the header do without c10d's, which are slow to compile.
  const auto group = resolve(ranks);
  group_ = {group.get(), [group](c10d::ProcessGroup*) {}};
}

int64_t Group::member() const { return group_->getRank(); }

int64_t Group::member_with_rank(int64_t rank) const {
  const auto found = std::ranges::find(ranks_, rank);
  TORCH_CHECK_VALUE(found != ranks_.end(), "Rank ", rank, " is not one of ",
                    at::IntArrayRef(ranks_), ".");
  return found - ranks_.begin();
}

template <typename Start>
void Group::complete(const char* name, const Start& start) const {
  const profiler::Scope span(name);
  try {
    start()->wait();
  } catch (const std::exception& error) {
    const auto* torchs = dynamic_cast<const c10::Error*>(&error);
    C10_THROW_ERROR(
        DistBackendError,
        c10::str(name, " among the ranks ", at::IntArrayRef(ranks_),
                 " failed. A rank may have ended, or may not have made the same call in time: see ",
                 "its output, or raise the timeout of fatwood.distributed.init. The cause: ",
                 torchs ? torchs->what_without_backtrace() : error.what()));
  }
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
  at::Tensor to = all.view(-1), from = own.repeat({size()});
  std::vector<int64_t> counts(size(), kClaimBytes);
  complete("agree", [&] { return group_->alltoall_base(to, from, counts, counts); });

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

void Group::all_reduce(at::Tensor tensor) const {
  std::vector<at::Tensor> tensors{summable(tensor)};
  complete("all_reduce", [&] { return group_->allreduce(tensors); });
  copy_back(tensor, tensors[0]);
}

void Group::all_gather(at::Tensor to, at::Tensor from) const {
  to = bytes_of(to), from = bytes_of(from);
  complete("all_gather", [&] { return group_->_allgather_base(to, from); });
}

void Group::reduce_scatter(at::Tensor to, at::Tensor from) const {
  at::Tensor sums = summable(to), terms = summable(from);
  complete("reduce_scatter", [&] { return group_->_reduce_scatter_base(sums, terms); });
  copy_back(to, sums);
}

void Group::all_to_all(at::Tensor to, at::Tensor from, std::vector<int64_t> to_counts,
                       std::vector<int64_t> from_counts) const {
  for (std::vector<int64_t>* counts : {&to_counts, &from_counts}) {
    for (int64_t& count : *counts) {
      count *= to.element_size();
    }
  }
  to = bytes_of(to), from = bytes_of(from);
  complete("all_to_all", [&] { return group_->alltoall_base(to, from, to_counts, from_counts); });
}

void Group::broadcast(at::Tensor tensor, int64_t source) const {
  std::vector<at::Tensor> tensors{bytes_of(tensor)};
  c10d::BroadcastOptions options;
  options.rootRank = source;
  complete("broadcast", [&] { return group_->broadcast(tensors, options); });
}

void Group::send(at::Tensor tensor, int64_t peer) const {
  std::vector<at::Tensor> tensors{bytes_of(tensor)};
  complete("send", [&] { return group_->send(tensors, static_cast<int>(peer), 0); });
}

void Group::receive(at::Tensor tensor, int64_t peer) const {
  std::vector<at::Tensor> tensors{bytes_of(tensor)};
  complete("receive", [&] { return group_->recv(tensors, static_cast<int>(peer), 0); });
}

}  // namespace fatwood::comm
