// The operator fatwood::adamw_step_: what all its devices have in common.
#pragma once

#include <ATen/core/Tensor.h>

#include <vector>

#include "csrc/training/adamw_cpu.h"

namespace fatwood::training {

struct AdamWTensors {
  at::TensorList params;
  at::TensorList grads;
  at::TensorList exp_avgs;
  at::TensorList exp_avg_sqs;
  at::TensorList max_exp_avg_sqs;  // Empty without AMSGrad.
  at::IntArrayRef steps;           // For each parameter, the number of this step, from 1.
};

// A device's part of the work. No array is empty.
using AdamWKernel = void(c10::Device device, const std::vector<AdamWArrays>& arrays,
                         const AdamWRates& rates);

// Checks every argument, and only then has `kernel` change anything.
void adamw_step(AdamWKernel& kernel, const AdamWTensors& tensors, const AdamWOptions& options);

// The operator for one device, with the signature that the dispatcher wants.
template <AdamWKernel& kKernel>
void adamw_operator(at::TensorList params, at::TensorList grads, at::TensorList exp_avgs,
                    at::TensorList exp_avg_sqs, at::TensorList max_exp_avg_sqs,
                    at::IntArrayRef steps, double lr, double beta1, double beta2, double eps,
                    double weight_decay, bool maximize) {
  adamw_step(kKernel, {params, grads, exp_avgs, exp_avg_sqs, max_exp_avg_sqs, steps},
             {lr, beta1, beta2, eps, weight_decay, maximize});
}

}  // namespace fatwood::training
