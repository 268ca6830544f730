#include "csrc/libtorch/adamw.h"

#include <ATen/MemoryOverlap.h>
#include <c10/core/GradMode.h>
#include <torch/library.h>

#include <utility>

#include "csrc/libtorch/tensors.h"

namespace fatwood::training {
namespace {

void check_list(const char* name, at::TensorList list, at::TensorList params, bool written) {
  TORCH_CHECK_VALUE(list.size() == params.size(), "adamw_step_: ", name, " has ", list.size(),
                    " tensors, and params has ", params.size(), ".");
  for (size_t i = 0; i < list.size(); ++i) {
    const at::Tensor &tensor = list[i], &param = params[i];
    TORCH_CHECK_VALUE(tensor.device() == params[0].device(), "adamw_step_: ", name, "[", i,
                      "] is on ", tensor.device(), ", and params[0] on ", params[0].device(),
                      ". Make one call for each device.");
    TORCH_CHECK_VALUE(tensor.sizes() == param.sizes() && tensor.dtype() == param.dtype(),
                      "adamw_step_: ", name, "[", i, "] is ", tensor.dtype(), tensor.sizes(),
                      ", and its parameter is ", param.dtype(), param.sizes(), ".");
    if (written) {
      TORCH_CHECK_VALUE(at::has_internal_overlap(tensor) != at::MemOverlap::Yes,
                        "adamw_step_: ", name, "[", i,
                        "] has elements that share memory. Clone it first.");
      TORCH_CHECK(!(c10::GradMode::is_enabled() && tensor.requires_grad()), "adamw_step_: ", name,
                  "[", i, "] requires a gradient. Call the step under torch.no_grad().");
    }
  }
}

void check_tensors(const AdamWTensors& tensors) {
  check_list("params", tensors.params, tensors.params, true);
  check_list("grads", tensors.grads, tensors.params, false);
  check_list("exp_avgs", tensors.exp_avgs, tensors.params, true);
  check_list("exp_avg_sqs", tensors.exp_avg_sqs, tensors.params, true);
  if (!tensors.max_exp_avg_sqs.empty()) {
    check_list("max_exp_avg_sqs", tensors.max_exp_avg_sqs, tensors.params, true);
  }
  TORCH_CHECK_VALUE(tensors.steps.size() == tensors.params.size(), "adamw_step_: steps has ",
                    tensors.steps.size(), " items, and params has ", tensors.params.size(), ".");
  for (const int64_t step : tensors.steps) {
    TORCH_CHECK_VALUE(step >= 1, "adamw_step_: a step is ", step, ", and they count from 1.");
  }
}

// Gives tensors the memory order of their parameter, through copies only where they lack it.
class Staging {
 public:
  void* read(const at::Tensor& tensor, const at::Tensor& param) {
    const bool dense = param.is_non_overlapping_and_dense();
    if (dense ? tensor.strides() == param.strides() : tensor.is_contiguous()) {
      return tensor.data_ptr();
    }
    const at::Tensor copy = dense ? param.new_empty_strided(param.sizes(), param.strides())
                                  : param.new_empty(param.sizes());
    return copies_.emplace_back(copy.copy_(tensor)).data_ptr();
  }

  void* write(const at::Tensor& tensor, const at::Tensor& param) {
    tensor.unsafeGetTensorImpl()->bump_version();
    void* data = read(tensor, param);
    if (data != tensor.data_ptr()) {
      results_.emplace_back(tensor, copies_.back());
    }
    return data;
  }

  void copy_back() const {
    for (const auto& [original, copy] : results_) {
      original.copy_(copy);
    }
  }

 private:
  std::vector<at::Tensor> copies_;
  std::vector<std::pair<at::Tensor, at::Tensor>> results_;
};

void adamw_cpu(c10::Device, const std::vector<AdamWArrays>& arrays, const AdamWRates& rates) {
  adamw_on_cpu(arrays, rates);
}

}  // namespace

void adamw_step(AdamWKernel& kernel, const AdamWTensors& tensors, const AdamWOptions& options) {
  libtorch::with_torch_errors([&] { options.check(); });
  check_tensors(tensors);
  if (!tensors.params.empty()) {
    refuse_capture(libtorch::from_torch(tensors.params[0].device()));
  }

  Staging staging;
  std::vector<AdamWArrays> arrays;
  for (size_t i = 0; i < tensors.params.size(); ++i) {
    const at::Tensor& param = tensors.params[i];
    const Precision precision = libtorch::with_torch_errors(
        [&] { return precision_of(libtorch::from_torch(param.scalar_type())); });
    if (param.numel() == 0 || param.is_meta()) {
      continue;
    }
    const bool amsgrad = !tensors.max_exp_avg_sqs.empty();
    arrays.push_back({staging.write(param, param), staging.read(tensors.grads[i], param),
                      staging.write(tensors.exp_avgs[i], param),
                      staging.write(tensors.exp_avg_sqs[i], param),
                      amsgrad ? staging.write(tensors.max_exp_avg_sqs[i], param) : nullptr,
                      param.numel() * (param.is_complex() ? 2 : 1), 0, 0, precision});
    options.correct(arrays.back(), tensors.steps[i]);
  }
  if (!arrays.empty()) {
    kernel(tensors.params[0].device(), arrays, options.rates());
    staging.copy_back();
  }
}

TORCH_LIBRARY_FRAGMENT(fatwood, m) {
  m.def(
      "adamw_step_(Tensor(a!)[] params, Tensor[] grads, Tensor(b!)[] exp_avgs, "
      "Tensor(c!)[] exp_avg_sqs, Tensor(d!)[] max_exp_avg_sqs, int[] steps, *, float lr, "
      "float beta1, float beta2, float eps, float weight_decay, bool maximize=False) -> ()");
  m.impl("adamw_step_", c10::DispatchKey::Autograd, torch::CppFunction::makeFallthrough());
  m.impl("adamw_step_", c10::DispatchKey::CPU, &adamw_operator<adamw_cpu>);
  m.impl("adamw_step_", c10::DispatchKey::Meta, &adamw_operator<adamw_cpu>);
}

}  // namespace fatwood::training
