#pragma once

#include <ATen/core/Tensor.h>
#include <ATen/core/ivalue.h>

#include <functional>
#include <list>

#include "csrc/device/backend.h"

namespace fatwood::executor {

// Runs a function of tensors as a CUDA graph, one for each set of input shapes. It is for one
// thread at a time, and for one stream.
class Replays {
 public:
  using Function = std::function<std::vector<at::Tensor>(c10::ArrayRef<c10::IValue>)>;

  static constexpr size_t kKeptGraphs = 8;

  // The first call with some shapes runs plainly, which checks the inputs and lets libraries set
  // themselves up. The second captures. The results are overwritten by the next such call.
  std::vector<at::Tensor> run(c10::ArrayRef<c10::IValue> inputs, c10::Device device,
                              const Function& function);

 private:
  struct Entry {
    std::vector<c10::IValue> inputs;
    std::unique_ptr<device::Graph> graph;
    std::vector<at::Tensor> outputs;
  };

  std::list<Entry> kept_;  // The last used comes first.
};

}  // namespace fatwood::executor
