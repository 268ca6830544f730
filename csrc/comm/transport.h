// The one way in which tensors pass among ranks or GPUs: a call is started, and later waited for.
#pragma once

#include <ATen/core/Tensor.h>

#include <deque>
#include <functional>
#include <memory>
#include <vector>

namespace fatwood::comm {

// What is left to do for calls that are under way. Until then their tensors belong to them.
class Transfer {
 public:
  void then(std::function<void()> step) { steps_.push_back(std::move(step)); }
  void then(Transfer later);

  // Afterwards the results may be used on the current stream. It throws if a member has ended, or
  // has not come within the time limit, and may then be called again for the steps that are left.
  void wait();

  bool is_done() const { return steps_.empty(); }

 private:
  std::deque<std::function<void()>> steps_;
};

enum class Reduction { kSum, kProduct, kMin, kMax, kMean };

// One member's part in a collective. Its tensors are contiguous.
struct Call {
  enum Kind {
    kAllReduce,  // Of `to`, in place.
    kBroadcast,  // The same.
    kReduce,     // Only the root has a `to`.
    kAllGather,
    kReduceScatter,
    kAllToAll,
    kSend,
    kReceive,
  };

  Kind kind;
  at::Tensor to = {}, from = {};
  int64_t peer = 0;  // The root, or the other end.
  Reduction reduction = Reduction::kSum;
  std::vector<int64_t> to_counts = {}, from_counts = {};  // Of an all-to-all, by member.
};

// One member's end of a group. All the members start their calls in one order.
class Transport {
 public:
  virtual ~Transport() = default;
  virtual Transfer start(const Call& call) const = 0;
};

}  // namespace fatwood::comm
