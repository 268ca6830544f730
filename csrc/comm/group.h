#pragma once

#include <ATen/core/Tensor.h>

#include <memory>
#include <string>
#include <vector>

namespace c10d {
class ProcessGroup;
}

namespace fatwood::comm {

// This process's end of some ranks' c10d process group. A member is an index into the ranks.
//
// Tensors are contiguous. Each call returns when its result may be used on the current stream, and
// throws if a rank has ended or has not come within the group's time limit.
class Group {
 public:
  // The ranks ascend, and this process is one of them. Ranks 0 and 2 use the group that is
  // registered with c10d as "fatwood/0,2". Python's `fatwood_comm::connect` makes a missing one.
  explicit Group(at::IntArrayRef ranks);

  int64_t size() const { return std::ssize(ranks_); }
  int64_t member() const;
  int64_t member_with_rank(int64_t rank) const;

  // Throws on every rank, with what each one claims, unless all claim the same. Backends trust
  // the sizes that they are given: on a mismatch gloo aborts the process, and NCCL hangs.
  void agree(const std::string& claim) const;

  void all_reduce(at::Tensor tensor) const;
  void all_gather(at::Tensor to, at::Tensor from) const;
  void reduce_scatter(at::Tensor to, at::Tensor from) const;
  void all_to_all(at::Tensor to, at::Tensor from, std::vector<int64_t> to_counts,
                  std::vector<int64_t> from_counts) const;
  void broadcast(at::Tensor tensor, int64_t source) const;
  void send(at::Tensor tensor, int64_t peer) const;
  void receive(at::Tensor tensor, int64_t peer) const;

 private:
  template <typename Start>
  void complete(const char* name, const Start& start) const;

  std::vector<int64_t> ranks_;
  std::shared_ptr<c10d::ProcessGroup> group_;
};

}  // namespace fatwood::comm
