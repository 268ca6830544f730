#include "csrc/executor/replays.h"

#include <c10/core/DeviceGuard.h>
#include <c10/core/InferenceMode.h>

#include <algorithm>

#include "csrc/executor/executable.h"
#include "csrc/profiler/span.h"

namespace fatwood::executor {
namespace {

bool are_alike(const c10::IValue& kept, const c10::IValue& given) {
  const at::Tensor &a = kept.toTensor(), &b = given.toTensor();
  return b.defined() && b.layout() == at::kStrided && a.sizes() == b.sizes() &&
         a.dtype() == b.dtype() && a.device() == b.device();
}

}  // namespace

std::vector<at::Tensor> Replays::run(c10::ArrayRef<c10::IValue> inputs, c10::Device device,
                                     const Function& function) {
  const c10::InferenceMode ordinary(false);  // What is kept here outlives the caller's mode.
  const PlainDispatch plain;
  const c10::DeviceGuard on_device(device);
  const auto found = std::ranges::find_if(kept_, [&](const Entry& entry) {
    return std::ranges::equal(entry.inputs, inputs, are_alike);
  });
  if (found == kept_.end()) {
    std::vector<at::Tensor> outputs = function(inputs);
    Entry entry;
    for (const c10::IValue& input : inputs) {
      TORCH_CHECK_VALUE(input.toTensor().is_cuda(), "A CUDA graph needs every input on the GPU.");
      entry.inputs.emplace_back(input.toTensor().clone(at::MemoryFormat::Preserve));
    }
    kept_.push_front(std::move(entry));
    if (kept_.size() > kKeptGraphs) {
      kept_.pop_back();
    }
    return outputs;
  }

  kept_.splice(kept_.begin(), kept_, found);
  Entry& entry = kept_.front();
  for (size_t i = 0; i < inputs.size(); ++i) {
    entry.inputs[i].toTensor().copy_(inputs[i].toTensor());
  }
  if (!entry.graph) {
    entry.graph = device::backend().capture([&] { entry.outputs = function(entry.inputs); });
  }
  const profiler::Scope span("replay");
  entry.graph->replay();
  return entry.outputs;
}

}  // namespace fatwood::executor
