// Softmax and cross-entropy, over the last dimension.
#include <cmath>
#include <cstring>

#include "csrc/kernels/rows.h"
#include "ops/math.h"

namespace fatwood::kernels {
namespace {

using ops::exponential;

constexpr int64_t kExponentialCost = 8;
constexpr int64_t kMean = 1, kSum = 2;  // Torch's reductions.

bool is_last(const at::Tensor& tensor, const c10::IValue& dim) {
  return tensor.dim() > 0 && (dim.toInt() == -1 || dim.toInt() == tensor.dim() - 1);
}

template <bool kLog>
bool forward(Arguments arguments, Results& results) {
  const at::Tensor* input = dense_of(arguments[0]);
  if (!input || !is_last(*input, arguments[1]) || arguments[2].toBool()) {
    return false;
  }
  const int64_t width = input->size(-1);
  const float* const inputs = floats_of(*input);
  float* const outputs = results.floats(0, input->sizes());
  for_rows(input->numel() / width, width * kExponentialCost, [=](int64_t row) FATWOOD_LAMBDA {
    const float* const x = inputs + row * width;
    float* const y = outputs + row * width;
    const float top = largest(x, width);
    const auto total = static_cast<float>(sum_of(width, [=](int64_t i) FATWOOD_LAMBDA {
      const float power = exponential(x[i] - top);
      return kLog ? power : y[i] = power;
    }));
    const float adjustment = kLog ? std::log(total) : 1 / total;
    FATWOOD_VECTORISE
    for (int64_t i = 0; i < width; ++i) {
      y[i] = kLog ? x[i] - top - adjustment : y[i] * adjustment;
    }
  });
  return true;
}

template <bool kLog>
bool backward(Arguments arguments, Results& results) {
  const at::Tensor *gradient = dense_of(arguments[0]), *output = dense_of(arguments[1]);
  if (!gradient || !output || gradient->sizes() != output->sizes() ||
      !is_last(*output, arguments[2]) || arguments[3].toScalarType() != at::kFloat) {
    return false;
  }
  const int64_t width = output->size(-1);
  const float *const gradients = floats_of(*gradient), *const outputs = floats_of(*output);
  float* const all = results.floats(0, output->sizes());
  for_rows(output->numel() / width, width * kExponentialCost, [=](int64_t row) FATWOOD_LAMBDA {
    const float *const g = gradients + row * width, *const y = outputs + row * width;
    const auto total = static_cast<float>(
        sum_of(width, [=](int64_t i) FATWOOD_LAMBDA { return kLog ? g[i] : g[i] * y[i]; }));
    FATWOOD_VECTORISE
    for (int64_t i = 0; i < width; ++i) {
      all[row * width + i] = kLog ? g[i] - exponential(y[i]) * total : (g[i] - total) * y[i];
    }
  });
  return true;
}

// The arguments that nll_loss and its backward pass share, from `self` on.
struct Labels {
  explicit Labels(Arguments arguments)
      : input(dense_of(arguments[0])),
        reduction(arguments[3].toInt()),
        ignored(arguments[4].toInt()) {
    const at::Tensor* target = tensor_of(arguments[1], at::kLong);
    if (!input || !target || input->dim() != 2 || target->sizes() != input->sizes().slice(0, 1) ||
        !arguments[2].isNone() || (reduction != kMean && reduction != kSum)) {
      return;
    }
    data = static_cast<const int64_t*>(target->const_data_ptr());
    stride = target->stride(0);
    rows = input->size(0);
    classes = input->size(1);
    are_valid = true;
    for (int64_t row = 0; row < rows; ++row) {
      are_valid &= of(row) == ignored || (of(row) >= 0 && of(row) < classes);
    }
  }

  int64_t of(int64_t row) const { return data[row * stride]; }

  const at::Tensor* input;
  int64_t reduction, ignored;
  const int64_t* data = nullptr;
  int64_t stride = 0, rows = 0, classes = 0;
  bool are_valid = false;
};

}  // namespace

bool softmax(Arguments arguments, Results& results) { return forward<false>(arguments, results); }
bool log_softmax(Arguments arguments, Results& results) {
  return forward<true>(arguments, results);
}

bool softmax_backward(Arguments arguments, Results& results) {
  return backward<false>(arguments, results);
}

bool log_softmax_backward(Arguments arguments, Results& results) {
  return backward<true>(arguments, results);
}

bool nll_loss(Arguments arguments, Results& results) {
  const Labels labels(arguments);
  if (!labels.are_valid) {
    return false;
  }
  const float* const inputs = floats_of(*labels.input);
  double total = 0, counted = 0;
  for (int64_t row = 0; row < labels.rows; ++row) {
    if (labels.of(row) != labels.ignored) {
      total -= inputs[row * labels.classes + labels.of(row)];
      ++counted;
    }
  }
  *results.floats(0, {}) = static_cast<float>(labels.reduction == kMean ? total / counted : total);
  if (results.wants(1)) {
    *results.floats(1, {}) = static_cast<float>(counted);
  }
  return true;
}

bool nll_loss_backward(Arguments arguments, Results& results) {
  const at::Tensor *gradient = dense_of(arguments[0]), *counted = dense_of(arguments[6]);
  const Labels labels(arguments.slice(1));
  if (!labels.are_valid || !gradient || !counted || gradient->numel() != 1) {
    return false;
  }
  const float each =
      -*floats_of(*gradient) / (labels.reduction == kMean ? *floats_of(*counted) : 1);
  float* const out = results.floats(0, labels.input->sizes());
  for_rows(labels.rows, labels.classes / 4, [=](int64_t row) FATWOOD_LAMBDA {
    std::memset(out + row * labels.classes, 0, labels.classes * sizeof(float));
    if (labels.of(row) != labels.ignored) {
      out[row * labels.classes + labels.of(row)] = each;
    }
  });
  return true;
}

}  // namespace fatwood::kernels
