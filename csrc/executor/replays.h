#pragma once

#include <ATen/core/Tensor.h>
#include <ATen/core/ivalue.h>
#include <c10/core/Stream.h>

#include <functional>
#include <list>

#include "csrc/device/backend.h"

namespace fatwood::executor {

// Runs a function of tensors as a CUDA graph, one for each set of input shapes and strides. It is
// for one thread at a time. A call on another stream waits for all that the last one's has queued.
class Replays {
 public:
  using Function = std::function<std::vector<at::Tensor>(c10::ArrayRef<c10::IValue>)>;

  static constexpr size_t kKeptGraphs = 8;

  Replays() = default;
  Replays(const Replays&) = delete;
  ~Replays();

  // The first two calls with some shapes run plainly. The second then captures, since its thread
  // now has the libraries' handles and plans, which cannot be made during a capture. If capturing
  // fails, calls stay plain. A replay's results are overwritten by the next.
  std::vector<at::Tensor> run(c10::ArrayRef<c10::IValue> inputs, c10::Device device,
                              const Function& function);

 private:
  struct Form {
    bool fits(const c10::IValue& input) const;

    at::DimVector sizes, strides;
    at::TensorOptions options;
  };

  struct Entry {
    void capture(const Function& function);

    std::vector<Form> forms;
    bool is_tried = false;
    std::vector<c10::IValue> inputs;
    std::unique_ptr<device::Graph> graph;
    std::vector<at::Tensor> outputs;
  };

  void move_to(c10::Stream stream);
  void remember(c10::ArrayRef<c10::IValue> inputs);

  std::list<Entry> kept_;              // The last used comes first.
  std::optional<c10::Stream> stream_;  // That of the last call.
};

}  // namespace fatwood::executor
