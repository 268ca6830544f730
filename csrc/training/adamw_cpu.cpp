#include <ATen/Parallel.h>
#include <torch/library.h>

#include <algorithm>
#include <vector>

#include "csrc/training/adamw.h"
#include "ops/isa.h"

namespace fatwood::training {
namespace {

// Less than this is not worth another thread.
constexpr int64_t kGrain = 16384;

struct Update {
  template <int>
  FATWOOD_INLINE static void run(const AdamWArrays* arrays, const AdamWRates* rates, int64_t begin,
                                 int64_t end) {
    adamw_update(*arrays, *rates, begin, end, 1);
  }
};

// Splits all the elements evenly between the threads, wherever one tensor ends and the next begins.
void adamw_cpu(c10::Device /*device*/, const std::vector<AdamWArrays>& all,
               const AdamWRates& rates) {
  int64_t total = 0;
  for (const AdamWArrays& arrays : all) {
    total += arrays.size;
  }
  at::parallel_for(0, total, kGrain, [&](int64_t begin, int64_t end) {
    for (auto arrays = all.begin(); end > 0; ++arrays) {
      ops::vectorised<Update>(&*arrays, &rates, std::max<int64_t>(begin, 0),
                              std::min(end, arrays->size));
      begin -= arrays->size;
      end -= arrays->size;
    }
  });
}

}  // namespace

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
