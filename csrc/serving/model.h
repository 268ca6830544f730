// A program as the batcher runs it: with requests joined along its batch size, and split again.
#pragma once

#include <map>
#include <memory>
#include <span>

#include "csrc/base/host.h"
#include "csrc/executor/checked_indices.h"
#include "csrc/serving/joining.h"

namespace fatwood::serving {

// A request's inputs.
struct Rows {
  TensorList tensors;
  int64_t count = 0;

  // All their other sizes, and their devices. Requests with the same can be joined, unless it is
  // empty.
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
  explicit Model(const Served& served);

  const Joining& joining() const { return joining_; }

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

  std::vector<TensorList> answer(const Runner& runner, std::span<const Rows* const> requests) const;

  Joining joining_;
  Device device_;
  Runner whole_;

  // Of several graphs, each that may join requests. A batch that fails a guard on its values must
  // not go on to the next graph, which some of its requests alone would never reach.
  std::map<size_t, Runner> graphs_;
};

}  // namespace fatwood::serving
