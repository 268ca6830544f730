// Layer norm over the last dimension, with a weight and a bias.
#include <cmath>

#include "csrc/kernels/rows.h"

namespace fatwood::kernels {
namespace {

bool fits(const at::Tensor* input, const c10::IValue& shape, const at::Tensor* weight) {
  const c10::ArrayRef<c10::IValue> sizes = shape.toListRef();
  return input && weight && input->dim() > 0 && sizes.size() == 1 &&
         sizes[0].toInt() == input->size(-1) && weight->sizes() == at::IntArrayRef(input->size(-1));
}

FATWOOD_INLINE float median(float a, float b, float c) {
  return std::max(std::min(a, b), std::min(std::max(a, b), c));
}

}  // namespace

bool layer_norm(Arguments arguments, Results& results) {
  const at::Tensor* input = dense_of(arguments[0]);
  const at::Tensor *weight = dense_of(arguments[2]), *bias = dense_of(arguments[3]);
  if (!fits(input, arguments[1], weight) || !fits(input, arguments[1], bias)) {
    return false;
  }
  const int64_t width = input->size(-1);
  const double eps = arguments[4].toDouble();
  at::DimVector one_each(input->sizes());
  one_each.back() = 1;
  const float *const inputs = floats_of(*input), *const w = floats_of(*weight);
  const float* const b = floats_of(*bias);
  float* const outputs = results.floats(0, input->sizes());
  float* const means = results.floats(1, one_each);
  float* const scales = results.floats(2, one_each);
  for_rows(input->numel() / width, width * 4, [=](int64_t row) FATWOOD_LAMBDA {
    const float* const x = inputs + row * width;
    // Summed as distances from a typical element, so that an offset leaves no rounding error. A
    // small eps would magnify that, in a row that is constant.
    const float typical = median(x[0], x[width / 2], x[width - 1]);
    const auto mean = static_cast<float>(
        typical + sum_of(width, [=](int64_t i) FATWOOD_LAMBDA { return x[i] - typical; }) / width);
    const double squares =
        sum_of(width, [=](int64_t i) FATWOOD_LAMBDA { return (x[i] - mean) * (x[i] - mean); });
    const auto scale = static_cast<float>(1 / std::sqrt(squares / width + eps));
    means[row] = mean;
    scales[row] = scale;
    FATWOOD_VECTORISE
    for (int64_t i = 0; i < width; ++i) {
      outputs[row * width + i] = (x[i] - mean) * scale * w[i] + b[i];
    }
  });
  return true;
}

bool layer_norm_backward(Arguments arguments, Results& results) {
  const at::Tensor *gradient = dense_of(arguments[0]), *input = dense_of(arguments[1]);
  const at::Tensor *mean = dense_of(arguments[3]), *scale = dense_of(arguments[4]);
  const at::Tensor* weight = dense_of(arguments[5]);
  if (!fits(input, arguments[2], weight) || !gradient || gradient->sizes() != input->sizes()) {
    return false;
  }
  const int64_t width = input->size(-1), rows = input->numel() / width;
  if (!mean || !scale || mean->numel() != rows || scale->numel() != rows) {
    return false;
  }
  const float *const gradients = floats_of(*gradient), *const inputs = floats_of(*input);
  const float *const means = floats_of(*mean), *const scales = floats_of(*scale);
  const float* const w = floats_of(*weight);
  const auto given = [=](int64_t row, int64_t i)
                         FATWOOD_LAMBDA { return gradients[row * width + i]; };
  const auto normalised = [=](int64_t row, int64_t i) FATWOOD_LAMBDA {
    return (inputs[row * width + i] - means[row]) * scales[row];
  };

  if (results.wants(0)) {
    float* const out = results.floats(0, input->sizes());
    for_rows(rows, width * 4, [=](int64_t row) FATWOOD_LAMBDA {
      const auto weighted = [=](int64_t i) FATWOOD_LAMBDA { return given(row, i) * w[i]; };
      const auto along = [=](int64_t i) FATWOOD_LAMBDA { return weighted(i) * normalised(row, i); };
      const auto shift = static_cast<float>(sum_of(width, weighted) / width);
      const auto slope = static_cast<float>(sum_of(width, along) / width);
      FATWOOD_VECTORISE
      for (int64_t i = 0; i < width; ++i) {
        out[row * width + i] = (weighted(i) - shift - normalised(row, i) * slope) * scales[row];
      }
    });
  }
  float* const of_weight = results.wants(1) ? results.floats(1, {width}) : nullptr;
  float* const of_bias = results.wants(2) ? results.floats(2, {width}) : nullptr;
  for_ranges(width, rows, [=](int64_t begin, int64_t end) FATWOOD_LAMBDA {
    if (of_weight) {
      sum_columns(rows, begin, end, 1, of_weight, [=](int64_t row, int64_t i) FATWOOD_LAMBDA {
        return given(row, i) * normalised(row, i);
      });
    }
    if (of_bias) {
      sum_columns(rows, begin, end, 1, of_bias, given);
    }
  });
  return true;
}

}  // namespace fatwood::kernels
