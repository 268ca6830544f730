#include "csrc/executor/replays.h"

#include <ATen/ops/empty_strided.h>
#include <c10/core/DeviceGuard.h>
#include <c10/core/Event.h>
#include <c10/core/InferenceMode.h>

#include <algorithm>

#include "csrc/executor/executable.h"
#include "csrc/profiler/span.h"

namespace fatwood::executor {
namespace {

// So that it can be written to.
at::Tensor without_repeats(at::Tensor tensor) {
  for (int64_t dim = 0; dim < tensor.dim(); ++dim) {
    if (tensor.stride(dim) == 0 && tensor.size(dim) > 1) {
      tensor = tensor.narrow(dim, 0, 1);
    }
  }
  return tensor;
}

}  // namespace

bool Replays::Form::fits(const c10::IValue& input) const {
  const at::Tensor& tensor = input.toTensor();
  return tensor.defined() && tensor.layout() == at::kStrided && !tensor.is_nested() &&
         tensor.sizes() == at::IntArrayRef(sizes) && tensor.strides() == at::IntArrayRef(strides) &&
         tensor.dtype() == options.dtype() && tensor.device() == options.device();
}

void Replays::Entry::capture(const Function& function) {
  try {
    for (const Form& form : forms) {
      inputs.emplace_back(at::empty_strided(form.sizes, form.strides, form.options));
    }
    graph = device::backend().capture([&] { outputs = function(inputs); });
  } catch (const std::exception& error) {
    const auto* torchs = dynamic_cast<const c10::Error*>(&error);
    inputs.clear();
    outputs.clear();
    TORCH_WARN("Calls with these shapes run without a CUDA graph, because capturing one failed: ",
               torchs ? torchs->what_without_backtrace() : error.what());
  }
}

Replays::~Replays() {
  try {
    if (stream_) {
      stream_->synchronize();
    }
  } catch (const c10::Error&) {  // The context is lost, so nothing uses the graphs' memory.
  }
}

void Replays::move_to(c10::Stream stream) {
  if (stream_ && *stream_ != stream) {
    c10::Event queued(stream.device_type());
    queued.record(*stream_);
    queued.block(stream);
  }
  stream_ = stream;
}

void Replays::remember(c10::ArrayRef<c10::IValue> inputs) {
  Entry& entry = kept_.emplace_front();
  for (const c10::IValue& input : inputs) {
    const at::Tensor& tensor = input.toTensor();
    entry.forms.push_back(
        {at::DimVector(tensor.sizes()), at::DimVector(tensor.strides()), tensor.options()});
  }
  if (kept_.size() > kKeptGraphs) {
    if (kept_.back().graph) {
      stream_->synchronize();  // The allocator does not know which stream replays use.
    }
    kept_.pop_back();
  }
}

std::vector<at::Tensor> Replays::run(c10::ArrayRef<c10::IValue> inputs, c10::Device device,
                                     const Function& function) {
  const c10::InferenceMode ordinary(false);  // What is kept here outlives the caller's mode.
  const PlainDispatch plain;
  const c10::DeviceGuard on_device(device);
  if (device::backend().is_capturing(device.index())) {
    return function(inputs);  // It becomes part of the caller's own graph.
  }
  move_to(c10::impl::getDeviceGuardImpl(device.type())->getStream(device));

  const auto found = std::ranges::find_if(kept_, [&](const Entry& entry) {
    return std::ranges::equal(entry.forms, inputs, &Form::fits);
  });
  if (found == kept_.end()) {
    std::vector<at::Tensor> outputs = function(inputs);
    remember(inputs);
    return outputs;
  }

  kept_.splice(kept_.begin(), kept_, found);
  Entry& entry = kept_.front();
  if (!entry.graph) {
    std::vector<at::Tensor> outputs = function(inputs);
    if (!std::exchange(entry.is_tried, true)) {
      entry.capture(function);
    }
    return outputs;
  }
  for (size_t i = 0; i < inputs.size(); ++i) {
    without_repeats(entry.inputs[i].toTensor()).copy_(without_repeats(inputs[i].toTensor()));
  }
  const profiler::Scope span("replay");
  entry.graph->replay();
  return entry.outputs;
}

}  // namespace fatwood::executor
