#pragma once

#include <deque>

#include "csrc/executor/executable.h"
#include "csrc/executor/replays.h"
#include "csrc/program/file.h"

namespace fatwood::executor {

// A program for inference, with its weights on a device. Threads may call it at once. If it
// changes its weights, their calls take turns.
class Program {
 public:
  Program(program::Stored stored, c10::Device device, bool cuda_graph = false);

  // Runs the first graph that takes the call. If none does, that is a GuardError.
  std::vector<at::Tensor> run(c10::ArrayRef<c10::IValue> inputs) const;

  // Copies those inputs that are not yet on the device that it wants them on.
  std::vector<c10::IValue> placed(std::vector<at::Tensor> inputs) const;

  // Whether one of its graphs does, as far as the inputs' types and shapes tell.
  bool accepts(c10::ArrayRef<c10::IValue> inputs) const;

  bool uses_cuda_graph() const { return replays_.has_value(); }
  bool writes_weights() const { return !stored_.changing.empty(); }

  const program::Stored& stored() const { return stored_; }
  c10::Device device() const { return alternatives_[0].executable.device(); }

 private:
  struct Alternative {
    Alternative(std::shared_ptr<const program::Graph> graph, c10::Device device)
        : executable(std::move(graph), device) {}

    std::vector<at::Tensor> run(c10::ArrayRef<c10::IValue> inputs) const {
      return executable.run(0, *executable.start(weights), inputs);
    }

    Executable executable;
    std::vector<at::Tensor> weights;
  };

  std::vector<at::Tensor> run_first_that_holds(c10::ArrayRef<c10::IValue> inputs) const;

  program::Stored stored_;
  std::deque<Alternative> alternatives_;

  mutable std::mutex replays_mutex_;
  mutable std::optional<Replays> replays_;
};

}  // namespace fatwood::executor
