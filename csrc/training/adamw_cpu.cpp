#include "csrc/training/adamw_cpu.h"

#include <algorithm>
#include <vector>

#include "csrc/device/backend.h"
#include "csrc/kernels/registry.h"
#include "csrc/kernels/rows.h"
#include "ops/isa.h"

namespace fatwood::training {
namespace {

// Less than this is not worth another thread.
constexpr int64_t kGrain = 16384;

struct Update {
  template <int>
  FATWOOD_INLINE static void run(const AdamWArrays* arrays, const AdamWRates* rates, int64_t begin,
                                 int64_t end) {
    adamw_update<Float16, BFloat16>(*arrays, *rates, begin, end, 1);
  }
};

// The arguments are five lists of tensors, the steps' numbers, and the options.
bool adamw_step(kernels::Call& call) {
  const AdamWOptions options{call[6].real(), call[7].real(),  call[8].real(),
                             call[9].real(), call[10].real(), call[11].boolean()};
  options.check();
  const size_t count = call[0].items().size(), lists = call[4].items().empty() ? 4 : 5;
  const Sizes steps = call[5].integers();
  std::vector<AdamWArrays> all;
  for (size_t i = 0; i < count; ++i) {
    const Tensor& param = call[0].items()[i].tensor();
    void* places[5] = {};
    for (size_t list = 0; list < lists; ++list) {
      const auto items = call[list].items();
      const Tensor* tensor = items.size() == count ? &items[i].tensor() : nullptr;
      if (!tensor || steps.size() != count || tensor->type() != param.type() ||
          tensor->sizes() != param.sizes() || !tensor->is_contiguous()) {
        return call.refuse("Each parameter needs a step, and contiguous tensors that are like it.");
      }
      places[list] = tensor->mutable_data();
    }
    all.push_back({places[0], places[1], places[2], places[3], places[4], param.numel(), 0, 0,
                   precision_of(param.type())});
    options.correct(all.back(), steps[i]);
  }
  for (const kernels::Argument& param : call[0].items()) {
    param.tensor().memory()->note_write();
  }
  adamw_on_cpu(all, options.rates());
  return true;
}

const kernels::Registration rows{
    {"fatwood::adamw_step_", 12, kFloats, adamw_step, kernels::Rank::kFirst}};

}  // namespace

void AdamWOptions::check() const {
  for (const auto& [name, value] :
       {std::pair{"lr", lr}, std::pair{"eps", eps}, std::pair{"weight_decay", weight_decay}}) {
    FATWOOD_CHECK_VALUE(value >= 0, "adamw_step_: ", name, " is ", value,
                        ", and must be at least 0.");
  }
  for (const double beta : {beta1, beta2}) {
    FATWOOD_CHECK_VALUE(beta >= 0 && beta < 1, "adamw_step_: a beta is ", beta,
                        ", and must be at least 0 and below 1.");
  }
}

void AdamWOptions::correct(AdamWArrays& arrays, int64_t step) const {
  FATWOOD_CHECK_VALUE(step >= 1, "adamw_step_: a step is ", step, ", and they count from 1.");
  arrays.step_size = lr / (1 - std::pow(beta1, static_cast<double>(step)));
  arrays.correction_sqrt = std::sqrt(1 - std::pow(beta2, static_cast<double>(step)));
}

Precision precision_of(Type type) {
  switch (type) {
    case Type::kFloat64:
    case Type::kComplex128:
      return Precision::kFloat64;
    case Type::kFloat32:
    case Type::kComplex64:
      return Precision::kFloat32;
    case Type::kFloat16:
    case Type::kComplex32:
      return Precision::kFloat16;
    case Type::kBFloat16:
      return Precision::kBFloat16;
    default:
      fail<TypeError>({"adamw_step_: a parameter has type ", type,
                       ". Use float64, float32, float16, bfloat16 or a complex type."});
  }
}

void refuse_capture(Device device) {
  FATWOOD_CHECK(!device.is_cuda() || !device::backend().is_capturing(device.index),
                "The optimizer's step cannot be part of a CUDA graph, whose replays would all have "
                "this step's number and learning rate. Step after each replay, or use "
                "torch.optim.AdamW(capturable=True).");
}

// Shares all the elements between the threads, wherever one tensor ends and the next begins.
void adamw_on_cpu(std::span<const AdamWArrays> all, const AdamWRates& rates) {
  int64_t total = 0;
  for (const AdamWArrays& arrays : all) {
    total += arrays.size;
  }
  kernels::share_ranges(total, kGrain, 1, [&](int64_t begin, int64_t end) {
    for (auto arrays = all.begin(); end > 0; ++arrays) {
      ops::vectorised<Update>(&*arrays, &rates, std::max<int64_t>(begin, 0),
                              std::min(end, arrays->size));
      begin -= arrays->size;
      end -= arrays->size;
    }
  });
}

}  // namespace fatwood::training
