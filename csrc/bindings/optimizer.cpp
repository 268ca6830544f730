// Interop with torch.optim: steps one parameter group, keeping its state as torch.optim.AdamW
// does. Walking the state here spares a small model most of the step's cost in Python.
#include <torch/extension.h>

#include <unordered_map>
#include <vector>

#include "csrc/bindings/registry.h"
#include "csrc/libtorch/tensors.h"
#include "csrc/training/adamw_cpu.h"

namespace fatwood::bindings {
namespace {

// The parameters of one device.
struct Batch {
  std::vector<at::Tensor> params, grads, exp_avgs, exp_avg_sqs, max_exp_avg_sqs, counters;
  std::vector<int64_t> steps;
};

at::Tensor moment(const py::dict& state, const char* name, const at::Tensor& param) {
  if (!state.contains(name)) {
    state[name] = at::zeros_like(param);
  }
  return state[name].cast<at::Tensor>();
}

void add(Batch& batch, const at::Tensor& param, const py::dict& state, bool amsgrad) {
  if (batch.params.empty()) {
    training::refuse_capture(
        libtorch::from_torch(param.device()));  // First: in a capture, new moments stay unset.
  }
  if (!state.contains("step")) {
    state["step"] = at::zeros({}, at::kFloat);
  }
  const auto counter = state["step"].cast<at::Tensor>();
  batch.params.push_back(param);
  batch.grads.push_back(param.grad());
  batch.counters.push_back(counter);
  batch.steps.push_back(counter.item<int64_t>() + 1);
  batch.exp_avgs.push_back(moment(state, "exp_avg", param));
  batch.exp_avg_sqs.push_back(moment(state, "exp_avg_sq", param));
  if (amsgrad) {
    batch.max_exp_avg_sqs.push_back(moment(state, "max_exp_avg_sq", param));
  }
}

void step_group(const py::list& params, const py::object& states, double lr, double beta1,
                double beta2, double eps, double weight_decay, bool amsgrad, bool maximize) {
  using List = at::TensorList;
  static const auto step = c10::Dispatcher::singleton()
                               .findSchemaOrThrow("fatwood::adamw_step_", "")
                               .typed<void(List, List, List, List, List, at::IntArrayRef, double,
                                           double, double, double, double, bool)>();

  std::unordered_map<c10::Device, Batch> batches;
  for (const py::handle item : params) {
    const auto param = item.cast<at::Tensor>();
    if (param.grad().defined()) {
      TORCH_CHECK(param.grad().layout() == at::kStrided,
                  "AdamW needs dense gradients. Use torch.optim.SparseAdam for sparse ones.");
      add(batches[param.device()], param, states[item], amsgrad);
    }
  }

  const py::gil_scoped_release release;
  for (const auto& [device, batch] : batches) {
    step.call(batch.params, batch.grads, batch.exp_avgs, batch.exp_avg_sqs, batch.max_exp_avg_sqs,
              batch.steps, lr, beta1, beta2, eps, weight_decay, maximize);
    for (size_t i = 0; i < batch.counters.size(); ++i) {
      batch.counters[i].fill_(batch.steps[i]);
    }
  }
}

const Registration registration([](py::module_& m) { m.def("adamw_step_group", &step_group); });

}  // namespace
}  // namespace fatwood::bindings
