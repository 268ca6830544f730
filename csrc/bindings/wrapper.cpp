// A program on the caller's own weights, for TorchModule.
#include <torch/extension.h>

#include <unordered_set>

#include "csrc/bindings/registry.h"
#include "csrc/executor/device.h"
#include "csrc/executor/executable.h"
#include "csrc/profiler/span.h"
#include "csrc/program/file.h"

namespace fatwood::bindings {
namespace {

using executor::Executable;
using Tensors = std::vector<at::Tensor>;

// A forward pass that has run. It holds the workspace for the backward pass.
class Run {
 public:
  Run(std::shared_ptr<const Executable> executable, const Tensors& weights)
      : executable_(std::move(executable)), run_(executable_->start(weights)) {}

  // The results are new tensor objects. Autograd makes those own this Run, which holds the old.
  Tensors forward(c10::ArrayRef<c10::IValue> inputs) {
    const profiler::Scope span("forward");
    Tensors outputs = executable_->run(0, *run_, inputs);
    for (at::Tensor& output : outputs) {
      output = output.is_inference() ? output : output.variable_data();
    }
    return outputs;
  }

  // Autograd may keep each result as a `grad` and add to it, so no two share memory.
  Tensors backward(const Tensors& seeds) {
    TORCH_CHECK(run_, "This run has had its backward pass.");
    const Executable::Run run = std::move(run_);
    const profiler::Scope span("backward");
    Tensors gradients =
        executable_->run(1, *run, std::vector<c10::IValue>(seeds.begin(), seeds.end()));
    std::unordered_set<const c10::StorageImpl*> seen;
    for (at::Tensor& gradient : gradients) {
      if (!seen.insert(gradient.storage().unsafeGetStorageImpl()).second) {
        gradient = gradient.clone();
      }
    }
    return gradients;
  }

 private:
  std::shared_ptr<const Executable> executable_;
  Executable::Run run_;
};

// `given` has the weights that the program does not hold itself, in its order, and then the inputs.
class Stages {
 public:
  Stages(const program::Stored& stored, c10::Device device)
      : executable_(std::make_shared<Executable>(stored.graph, device)) {
    for (const program::Weight& weight : stored.graph->weights) {
      const auto held = stored.tensors.find(weight.name);
      constants_.push_back(held == stored.tensors.end()
                               ? at::Tensor()
                               : held->second.to(executable_->device_of(weight)));
    }
  }

  bool is_random() const { return executable_->is_random(); }

  bool accepts(const Tensors& given) const {
    const Bound bound = bind(given);
    return bound.fits && executable_->accepts(bound.inputs);
  }

  std::pair<Tensors, std::unique_ptr<Run>> forward(const Tensors& given) const {
    const Bound bound = bind(given);
    TORCH_CHECK_VALUE(bound.fits,
                      "A weight's type, shape or device has changed since the capture.");
    auto run = std::make_unique<Run>(executable_, bound.weights);
    Tensors outputs = run->forward(bound.inputs);
    return {std::move(outputs), std::move(run)};
  }

 private:
  struct Bound {
    Tensors weights;
    std::vector<c10::IValue> inputs;
    bool fits = true;
  };

  Bound bind(const Tensors& given) const {
    Bound bound{constants_, {}};
    size_t next = 0;
    for (size_t i = 0; i < constants_.size(); ++i) {
      if (!constants_[i].defined()) {
        const program::Weight& weight = executable_->graph().weights[i];
        const at::Tensor& tensor = bound.weights[i] = given.at(next++);
        bound.fits &= tensor.scalar_type() == weight.type && tensor.sizes() == weight.shape &&
                      tensor.device() == executable_->device_of(weight);
      }
    }
    bound.inputs.assign(given.begin() + next, given.end());
    return bound;
  }

  std::shared_ptr<const Executable> executable_;
  Tensors constants_;  // One for each weight. Those of the caller are undefined.
};

const Registration registration([](py::module_& m) {
  py::class_<Run>(m, "Run").def("backward", &Run::backward, Released());
  py::class_<Stages>(m, "Stages")
      .def(py::init([](const program::Stored& stored, const std::string& device) {
        return Stages(stored, executor::device_named(device));
      }))
      .def("is_random", &Stages::is_random)
      .def("accepts", &Stages::accepts)
      .def("forward", &Stages::forward, Released());
});

}  // namespace
}  // namespace fatwood::bindings
