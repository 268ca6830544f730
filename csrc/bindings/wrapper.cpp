// A program under torch's autograd, for TorchModule.
#include <torch/csrc/autograd/graph_task.h>
#include <torch/extension.h>

#include <algorithm>
#include <unordered_set>

#include "csrc/bindings/registry.h"
#include "csrc/executor/device.h"
#include "csrc/executor/session.h"
#include "csrc/libtorch/tensors.h"
#include "csrc/profiler/span.h"
#include "csrc/program/file.h"

namespace fatwood::bindings {
namespace {

using executor::Session;
using libtorch::from_torch;
using libtorch::to_torch;
using Tensors = std::vector<at::Tensor>;

// Copies each result that shares memory with an earlier one, or with one of `given`.
void separate(Tensors& results, const Tensors& given) {
  std::unordered_set<const c10::StorageImpl*> seen;
  for (const at::Tensor& tensor : given) {
    seen.insert(tensor.storage().unsafeGetStorageImpl());
  }
  const libtorch::PlainDispatch plain;
  for (at::Tensor& result : results) {
    if (!seen.insert(result.storage().unsafeGetStorageImpl()).second) {
      result = result.clone();
    }
  }
}

// The same memory, with a version counter of its own and no history.
at::Tensor untracked(const at::Tensor& tensor) {
  return tensor.is_inference() ? tensor : tensor.variable_data();
}

// A forward pass that has run. It holds the workspace for the backward pass.
class Run {
 public:
  explicit Run(std::shared_ptr<Session> session)
      : session_(std::move(session)), run_(session_->start()) {}

  // The results are new tensor objects. Autograd makes those own this Run, which holds the old.
  Tensors forward(const Tensors& inputs) {
    const profiler::Scope span("forward");
    Tensors outputs = to_torch(run_->next(from_torch(inputs)));
    separate(outputs, inputs);
    std::ranges::transform(outputs, outputs.begin(), untracked);
    return outputs;
  }

  // Autograd may keep each result as a `grad` and add to it, so no two share memory.
  Tensors backward(const Tensors& seeds) {
    TORCH_CHECK(run_, "This run has had its backward pass.");
    Session::Run run = std::move(*run_);
    run_.reset();
    const profiler::Scope span("backward");
    Tensors gradients = to_torch(run.next(from_torch(seeds)));
    separate(gradients, seeds);
    return gradients;
  }

 private:
  std::shared_ptr<Session> session_;
  std::optional<Session::Run> run_;
};

// The model's weights are among the inputs. `uncounted` numbers the inputs whose changes eager
// torch hides from autograd, as it does those of a batch norm's statistics.
class Stages {
 public:
  Stages(const program::Stored& stored, Device device, std::vector<size_t> uncounted)
      : session_(std::make_shared<Session>(stored, device)), uncounted_(std::move(uncounted)) {}

  bool is_random() const { return session_->is_random(); }
  bool accepts(const Tensors& inputs) const { return session_->accepts(from_torch(inputs)); }

  std::pair<Tensors, std::unique_ptr<Run>> forward(Tensors inputs) const {
    for (const size_t index : uncounted_) {
      inputs.at(index) = untracked(inputs.at(index));
    }
    auto run = std::make_unique<Run>(session_);
    Tensors outputs = run->forward(inputs);
    return {std::move(outputs), std::move(run)};
  }

 private:
  std::shared_ptr<Session> session_;
  std::vector<size_t> uncounted_;
};

std::vector<int64_t> versions_of(const Tensors& tensors) {
  std::vector<int64_t> versions;
  for (const at::Tensor& tensor : tensors) {
    versions.push_back(tensor.is_inference() ? 0 : tensor._version());
  }
  return versions;
}

// Whether anything sees the gradient on this edge: a hook, retain_grad or autograd.grad.
bool is_watched(const torch::autograd::Edge& edge) {
  auto& node = *edge.function;
  const auto* plan = torch::autograd::get_current_graph_task_exec_info();
  return !node.tensor_pre_hooks().empty() || !node.retains_grad_hooks().empty() ||
         !node.pre_hooks().empty() || !node.post_hooks().empty() ||
         (plan && plan->contains(&node) && plan->at(&node).captures_);
}

// The numbers of the watched ones among the first `count` edges of autograd's running node.
std::vector<size_t> watched_edges(size_t count) {
  const auto running = torch::autograd::get_current_node();
  TORCH_CHECK(running && count <= running->num_outputs(), "No such node of autograd is running.");
  std::vector<size_t> watched;
  for (size_t i = 0; i < count; ++i) {
    if (running->next_edge(i).is_valid() && is_watched(running->next_edge(i))) {
      watched.push_back(i);
    }
  }
  return watched;
}

const Registration registration([](py::module_& m) {
  py::class_<Run>(m, "Run").def("backward", &Run::backward, Released());
  py::class_<Stages>(m, "Stages")
      .def(py::init([](const program::Stored& stored, const std::string& device,
                       std::vector<size_t> uncounted) {
        return Stages(stored, executor::device_named(device), std::move(uncounted));
      }))
      .def("is_random", &Stages::is_random)
      .def("accepts", &Stages::accepts)
      .def("forward", &Stages::forward, Released());
  m.def("versions_of", &versions_of);
  m.def("watched_edges", &watched_edges);
});

}  // namespace
}  // namespace fatwood::bindings
