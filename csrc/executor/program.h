#pragma once

#include "csrc/executor/executable.h"
#include "csrc/executor/replays.h"
#include "csrc/program/file.h"

namespace fatwood::executor {

// A program for inference, with its weights on a device. Threads may call it at once.
class Program {
 public:
  Program(program::Stored stored, c10::Device device, bool cuda_graph = false);

  std::vector<at::Tensor> run(c10::ArrayRef<c10::IValue> inputs) const;

  // Copies those inputs that are not yet on the device that it wants them on.
  std::vector<c10::IValue> placed(std::vector<at::Tensor> inputs) const;

  bool accepts(c10::ArrayRef<c10::IValue> inputs) const { return executable_.accepts(inputs); }

  const program::Stored& stored() const { return stored_; }
  c10::Device device() const { return executable_.device(); }

 private:
  program::Stored stored_;
  Executable executable_;
  std::vector<at::Tensor> weights_;

  mutable std::mutex replays_mutex_;
  mutable std::optional<Replays> replays_;
};

}  // namespace fatwood::executor
