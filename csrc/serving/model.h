// A program as the batcher runs it: with requests joined along its batch size, and split again.
#pragma once

#include <atomic>
#include <map>
#include <memory>
#include <mutex>
#include <span>

#include "csrc/base/host.h"
#include "csrc/executor/checked_indices.h"
#include "csrc/serving/trials.h"

namespace fatwood::serving {

// A request's inputs.
struct Rows {
  TensorList tensors;
  int64_t count = 0;
  int64_t length = 0;  // If they may be padded.

  // All their other sizes, with the bucket for such a length, and their devices. Requests with the
  // same can be joined, unless it is empty.
  std::vector<int64_t> shapes;

  // For inputs on a GPU: the caller's streams, marked where the inputs have been copied.
  std::vector<std::unique_ptr<Stream>> copies;
};

// A session, and how to serve it.
struct Served {
  std::shared_ptr<executor::Session> session;
  std::vector<storage::Json> proofs = {};  // As for Joining.
  bool checks_indices = false;             // Even on the CPU, whose kernels check them too.
};

class Model {
 public:
  Model(const Served& served, const PaddingOptions& padding);

  // Throws unless `other` can run the requests that this one has admitted.
  void check_replaceable_by(const Model& other) const;

  // Empty if requests are joined, and padded where that was asked for.
  std::string why_not_joined() const;

  // Whether batches gain by running side by side, each on one thread.
  bool runs_side_by_side() const { return runs_side_by_side_; }

  // Copies the inputs. It throws for what would keep them from being joined with others.
  Rows admit(const TensorList& inputs) const;

  // One list of outputs for each request, with memory of its own, on the device of its first input.
  // Any stream may read them at once. It is empty if those requests may not be joined.
  std::vector<TensorList> run(std::span<const Rows* const> requests) const;

 private:
  class Runner {
   public:
    Runner(std::shared_ptr<executor::Session> session, bool checks_indices);
    TensorList operator()(TensorList inputs) const;

   private:
    std::shared_ptr<executor::Session> session_;
    std::unique_ptr<executor::CheckedIndices> checked_;
  };

  using Batch = std::span<const Rows* const>;

  const Runner& runner_of(size_t graph) const {
    return graphs_.empty() ? whole_ : graphs_.at(graph);
  }

  std::vector<TensorList> answer(Batch requests) const;

  // `length` is that of the padded batch, or 0.
  Tensor joined(Batch requests, size_t input, int64_t length) const;

  // Now and then, runs a padded request alone too. False if its answer then differs.
  bool passes_audit(const Rows& request, const TensorList& outputs) const;

  Joining joining_;
  Device device_;
  bool runs_side_by_side_;
  Runner whole_;

  // Of several graphs, each that may join requests. A batch that fails a guard on its values must
  // not go on to the next graph, which some of its requests alone would never reach.
  std::map<size_t, Runner> graphs_;

  std::optional<Padding> padding_;
  std::optional<Trials> trials_;
  mutable std::vector<std::atomic<bool>> is_audited_;  // For each bucket.
  mutable std::atomic<uint64_t> padded_batches_ = 0;
  mutable std::atomic<bool> pads_ = false;
  mutable std::mutex mutex_;
  mutable std::string why_not_padded_;
};

}  // namespace fatwood::serving
