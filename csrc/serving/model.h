// A program as the batcher runs it: with requests joined along its batch size, and split again.
#pragma once

#include <memory>
#include <span>

#include "csrc/executor/program.h"
#include "csrc/program/signature.h"

namespace fatwood::serving {

using Tensors = std::vector<at::Tensor>;

// A request's inputs.
struct Rows {
  Tensors tensors;
  int64_t count = 0;
  std::vector<int64_t> shapes;  // All their other sizes. Requests with the same can be joined.
};

class Model {
 public:
  // Throws, with the way to export one, unless the program has a symbolic batch size.
  explicit Model(std::shared_ptr<const executor::Program> program);

  const program::Signature& signature() const { return signature_; }

  // Throws unless `other` takes and returns the same.
  void check_replaceable_by(const Model& other) const;

  // Copies the inputs. It throws for what would keep them from being joined with others.
  Rows admit(const Tensors& inputs) const;

  // One list of outputs for each request, with memory of its own, on the device of its first input.
  std::vector<Tensors> run(std::span<const Rows* const> requests) const;

 private:
  std::shared_ptr<const executor::Program> program_;
  program::Signature signature_;
  std::vector<int64_t> input_axes_, output_axes_;  // Where each has the batch size.
};

}  // namespace fatwood::serving
