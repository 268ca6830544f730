// A program under torch's autograd, for TorchModule.
#include <ATen/PythonTorchFunctionTLS.h>
#include <torch/csrc/autograd/custom_function.h>
#include <torch/csrc/autograd/graph_task.h>
#include <torch/extension.h>

#include <algorithm>
#include <unordered_set>

#include "csrc/bindings/registry.h"
#include "csrc/executor/device.h"
#include "csrc/executor/session.h"
#include "csrc/libtorch/tensors.h"
#include "csrc/profiler/span.h"
#include "csrc/program/parts.h"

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

  // Runs the next part of the backward pass. Each is given the seeds. Autograd may keep each result
  // as a `grad` and add to it, so no two share memory.
  Tensors backward(const Tensors& seeds) {
    TORCH_CHECK(run_, "This run has had its backward pass.");
    Session::Run run = std::move(*run_);
    run_.reset();
    const profiler::Scope span("backward");
    Tensors gradients = to_torch(run.next(parts_ ? TensorList() : from_torch(seeds)));
    separate(gradients, seeds);
    if (++parts_ + 1 < session_->graph().stages.size()) {
      run_.emplace(std::move(run));
    }
    return gradients;
  }

 private:
  std::shared_ptr<Session> session_;
  std::optional<Session::Run> run_;
  size_t parts_ = 0;  // Those of the backward pass that have run.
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

// What a shortcut knows of its program.
struct Wiring {
  std::vector<bool> requires_grad;
  std::optional<size_t> root;          // The output that gets a gradient.
  std::vector<size_t> group;           // The inputs on which it depends, in order.
  std::vector<size_t> differentiated;  // Those whose gradients the program gives.
  std::vector<size_t> read;  // What the backward pass reads of the inputs and then the outputs.
};

// Waits in autograd's node for a backward pass. `rest` is shortcut.py's.
class Pending final : public torch::CustomClassHolder {
 public:
  Pending(std::shared_ptr<const Wiring> wiring, py::object rest, std::vector<int64_t> versions)
      : wiring_(std::move(wiring)), rest_(std::move(rest)), versions_(std::move(versions)) {}

  ~Pending() override { release(); }

  void wait(std::unique_ptr<Run> run, const Tensors& inputs, const Tensors& outputs) {
    run_ = std::move(run);
    for (const size_t index : wiring_->read) {
      // The node must not own an output, which owns the node.
      read_.push_back(index < inputs.size() ? inputs[index]
                                            : outputs.at(index - inputs.size()).tensor_data());
    }
    read_versions_ = versions_of(read_);
  }

  // For the wiring's group.
  Tensors gradients(const at::Tensor& seed) {
    TORCH_CHECK(rest_, "Trying to backward through the graph a second time. Give the first ",
                "backward pass through this call of the model retain_graph=True.");
    Tensors found = !seed.defined()       ? Tensors(wiring_->group.size())
                    : run_ && suits(seed) ? natively(seed)
                                          : in_python(seed);
    if (!torch::autograd::get_current_graph_task_keep_graph()) {
      release();
    }
    return found;
  }

 private:
  bool suits(const at::Tensor& seed) const {
    if (c10::GradMode::is_enabled()) {
      return false;
    }
    const c10::DispatchKeySet modes =
        c10::impl::tls_local_dispatch_key_set().included_ - c10::default_included_set;
    if (modes.empty() && !at::impl::torch_function_mode_enabled() && !seed._fw_grad(0).defined()) {
      return true;
    }
    const py::gil_scoped_acquire gil;
    return !rest_.attr("ops_are_observed")().cast<bool>();
  }

  Tensors natively(const at::Tensor& seed) {
    const std::unique_ptr<Run> run = std::move(run_);
    TORCH_CHECK(versions_of(std::exchange(read_, {})) == read_versions_,
                "A tensor that the backward pass needs has been modified by an inplace operation. ",
                "Change a copy of it, or change it after the backward pass.");
    Tensors made, found(wiring_->group.size());
    libtorch::with_torch_errors([&] { made = run->backward({seed}); });
    for (size_t i = 0; i < made.size(); ++i) {
      const auto place = std::ranges::lower_bound(wiring_->group, wiring_->differentiated.at(i));
      found.at(place - wiring_->group.begin()) = std::move(made[i]);
    }
    return found;
  }

  Tensors in_python(const at::Tensor& seed) const {
    const py::gil_scoped_acquire gil;
    Tensors found;
    for (const py::handle gradient : rest_.attr("gradients")(seed, versions_)) {
      found.push_back(gradient.is_none() ? at::Tensor() : gradient.cast<at::Tensor>());
    }
    return found;
  }

  void release() {
    run_.reset(), read_.clear();
    if (const py::handle rest = rest_.release(); rest && Py_IsInitialized()) {
      const py::gil_scoped_acquire gil;
      rest.dec_ref();
    }
  }

  std::shared_ptr<const Wiring> wiring_;
  py::object rest_;  // Null once the graph is spent.
  std::vector<int64_t> versions_, read_versions_;
  std::unique_ptr<Run> run_;
  Tensors read_;
};

struct TorchModuleBackward : torch::autograd::Function<TorchModuleBackward> {
  // The output is behind a pointer, or autograd would take it for an input.
  static at::Tensor forward(torch::autograd::AutogradContext* context, at::TensorList,
                            const c10::IValue* pending, const at::Tensor* output) {
    context->saved_data["pending"] = *pending;
    context->set_materialize_grads(false);
    return *output;
  }

  static Tensors backward(torch::autograd::AutogradContext* context, Tensors seeds) {
    auto& pending = static_cast<Pending&>(*context->saved_data["pending"].toCapsule());
    Tensors found = pending.gradients(seeds[0]);
    found.resize(found.size() + 2);
    return found;
  }
};

class Shortcut {
 public:
  Shortcut(Stages stages, Wiring wiring)
      : stages_(std::move(stages)), wiring_(std::make_shared<const Wiring>(std::move(wiring))) {}

  // None, unless the program takes these inputs.
  std::optional<Tensors> forward(const Tensors& inputs, py::object rest) const {
    const auto requires_grad = [](const at::Tensor& input) { return input.requires_grad(); };
    if (!std::ranges::equal(inputs, wiring_->requires_grad, {}, requires_grad) ||
        !stages_.accepts(inputs)) {
      return std::nullopt;
    }
    const auto pending =
        c10::make_intrusive<Pending>(wiring_, std::move(rest), versions_of(inputs));
    const py::gil_scoped_release released;
    auto [outputs, run] = stages_.forward(inputs);
    if (wiring_->root) {
      pending->wait(std::move(run), inputs, outputs);
      Tensors group;
      for (const size_t index : wiring_->group) {
        group.push_back(inputs.at(index));
      }
      const c10::IValue capsule = c10::IValue::make_capsule(pending);
      at::Tensor& root = outputs.at(*wiring_->root);
      root = TorchModuleBackward::apply(at::TensorList(group), &capsule, &root);
    }
    return std::move(outputs);
  }

 private:
  Stages stages_;
  std::shared_ptr<const Wiring> wiring_;
};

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
  using Numbers = std::vector<size_t>;
  m.def("with_backward_in_parts",
        [](const program::Stored& stored, const Numbers& ends, const Numbers& parts) {
          return program::with_backward_in_parts(stored, ends, parts);
        });
  py::class_<Shortcut>(m, "Shortcut")
      .def(py::init([](const Stages& stages, std::vector<bool> requires_grad,
                       std::optional<size_t> root, Numbers group, Numbers differentiated,
                       Numbers read) {
        return Shortcut(stages, {std::move(requires_grad), root, std::move(group),
                                 std::move(differentiated), std::move(read)});
      }))
      .def("forward", &Shortcut::forward);
  m.def("versions_of", &versions_of);
  m.def("watched_edges", &watched_edges);
});

}  // namespace
}  // namespace fatwood::bindings
