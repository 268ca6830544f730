#include "csrc/libtorch/replays.h"

#include <ATen/ops/empty_strided.h>
#include <c10/core/DeviceGuard.h>
#include <c10/core/Event.h>
#include <c10/core/InferenceMode.h>

#include <algorithm>
#include <list>

#include "csrc/device/backend.h"
#include "csrc/libtorch/generators.h"
#include "csrc/libtorch/tensors.h"
#include "csrc/profiler/span.h"

namespace fatwood::libtorch {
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

class Replays final : public program::Replays {
 public:
  static constexpr size_t kKeptGraphs = 8;

  explicit Replays(c10::Device device) : device_(device) {}
  ~Replays() override;

  TensorList run(std::span<const Tensor> inputs, Random* random, const Function& function) override;

 private:
  struct Form {
    bool fits(const at::Tensor& tensor) const;

    at::DimVector sizes, strides;
    at::TensorOptions options;
  };

  struct Entry {
    void capture(const Function& function);

    std::vector<Form> forms;
    bool is_tried = false;
    std::vector<at::Tensor> inputs;
    std::unique_ptr<device::Graph> graph;
    TensorList outputs;
  };

  void move_to(c10::Stream stream);
  void remember(at::TensorList inputs);

  c10::Device device_;
  std::list<Entry> kept_;              // The last used comes first.
  std::optional<c10::Stream> stream_;  // That of the last call.
};

bool Replays::Form::fits(const at::Tensor& tensor) const {
  return tensor.defined() && tensor.layout() == at::kStrided && !tensor.is_nested() &&
         tensor.sizes() == at::IntArrayRef(sizes) && tensor.strides() == at::IntArrayRef(strides) &&
         tensor.dtype() == options.dtype() && tensor.device() == options.device();
}

void Replays::Entry::capture(const Function& function) {
  try {
    for (const Form& form : forms) {
      inputs.emplace_back(at::empty_strided(form.sizes, form.strides, form.options));
    }
    graph = device::backend().capture([&] { outputs = function(from_torch(inputs)); });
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

void Replays::remember(at::TensorList inputs) {
  Entry& entry = kept_.emplace_front();
  for (const at::Tensor& tensor : inputs) {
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

TensorList Replays::run(std::span<const Tensor> given, Random* random, const Function& function) {
  // A graph draws from the default generator, whose seed and offset each replay reads anew.
  std::optional<GeneratorLoan> loan;
  if (random) {
    loan.emplace(generator_of(*random, device_));
  }
  const std::vector<at::Tensor> inputs = to_torch(given);
  const c10::InferenceMode ordinary(false);  // What is kept here outlives the caller's mode.
  const PlainDispatch plain;
  const c10::DeviceGuard on_device(device_);
  if (device::backend().is_capturing(device_.index())) {
    return function(given);  // It becomes part of the caller's own graph.
  }
  move_to(c10::impl::getDeviceGuardImpl(device_.type())->getStream(device_));

  const auto found = std::ranges::find_if(kept_, [&](const Entry& entry) {
    return std::ranges::equal(entry.forms, inputs, &Form::fits);
  });
  if (found == kept_.end()) {
    TensorList outputs = function(given);
    remember(inputs);
    return outputs;
  }

  kept_.splice(kept_.begin(), kept_, found);
  Entry& entry = kept_.front();
  if (!entry.graph) {
    TensorList outputs = function(given);
    if (!std::exchange(entry.is_tried, true)) {
      entry.capture(function);
    }
    return outputs;
  }
  for (size_t i = 0; i < inputs.size(); ++i) {
    without_repeats(entry.inputs[i]).copy_(without_repeats(inputs[i]));
  }
  const profiler::Scope span("replay");
  entry.graph->replay();
  return entry.outputs;
}

}  // namespace

std::unique_ptr<program::Replays> make_replays(Device gpu) {
  return std::make_unique<Replays>(to_torch(gpu));
}

}  // namespace fatwood::libtorch
