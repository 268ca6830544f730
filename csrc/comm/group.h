#pragma once

#include <string>

#include "csrc/comm/transport.h"

namespace c10d {
class ProcessGroup;
}

namespace fatwood::comm {

// This process's end of some ranks' c10d process group. A member is an index into the ranks.
class Group final : public Transport {
 public:
  // The ranks ascend, and this process is one of them. Ranks 0 and 2 use the group that is
  // registered with c10d as "fatwood/0,2". Python's `fatwood_comm::connect` makes a missing one.
  // A `channel` is added to that name, for calls that keep an order of their own.
  explicit Group(at::IntArrayRef ranks, const std::string& channel = "");

  int64_t size() const { return std::ssize(ranks_); }
  int64_t member() const;
  int64_t member_with_rank(int64_t rank) const;

  // Throws on every rank, with what each one claims, unless all claim the same. Backends trust
  // the sizes that they are given: on a mismatch gloo aborts the process, and NCCL hangs.
  void agree(const std::string& claim) const;

  // Its reductions are sums, of any type.
  Transfer start(const Call& call) const override;

 private:
  std::vector<int64_t> ranks_;
  std::shared_ptr<c10d::ProcessGroup> group_;
};

}  // namespace fatwood::comm
