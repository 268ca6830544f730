// A linear layer, its cross-entropy and their gradients, a block of rows at a time. A block's
// logits turn into their own gradients, which two more products use at once, so none is computed
// twice.
#include <cmath>

#include "csrc/base/copy.h"
#include "csrc/kernels/products/blocks.h"
#include "csrc/kernels/products/gemm.h"
#include "csrc/kernels/registry.h"
#include "csrc/kernels/rows.h"

namespace fatwood::kernels {
namespace {

enum Result { kLoss, kOfInput, kOfWeight, kOfBias, kBlock };

constexpr int64_t kExponentialCost = 8;

// Gives each row's loss, and replaces its logits by the gradient of `scale` times that loss.
void differentiate(float* block, int64_t rows, int64_t classes, const int64_t* labels, float scale,
                   float* losses) {
  for_rows(rows, classes * kExponentialCost, [=](int64_t row) FATWOOD_LAMBDA {
    float* const x = block + row * classes;
    const float top = largest(x, classes), picked = x[labels[row]] - top;
    const auto total = static_cast<float>(sum_of(
        classes, [=](int64_t i) FATWOOD_LAMBDA { return x[i] = ops::exponential(x[i] - top); }));
    losses[row] = std::log(total) - picked;
    const float factor = scale / total, of_label = (x[labels[row]] / total - 1) * scale;
    FATWOOD_VECTORISE
    for (int64_t i = 0; i < classes; ++i) {
      x[i] *= factor;
    }
    x[labels[row]] = of_label;
  });
}

void add_rows(const float* block, int64_t rows, int64_t classes, float* sums) {
  for_ranges(
      classes, rows,
      [=](int64_t begin, int64_t end) FATWOOD_LAMBDA {
        constexpr int64_t kSpan = 512;
        float terms[kSpan];
        for (int64_t first = begin; first < end; first += kSpan) {
          const int64_t count = std::min(kSpan, end - first);
          sum_columns(rows, 0, count, 1, terms, [=](int64_t row, int64_t column) FATWOOD_LAMBDA {
            return block[row * classes + first + column];
          });
          for (int64_t j = 0; j < count; ++j) {
            sums[first + j] += terms[j];
          }
        }
      },
      kFewestColumns);
}

bool linear_cross_entropy(Call& call) {
  const Tensor &input = call[0].tensor(), &weight = call[1].tensor(), &target = call[3].tensor();
  const Tensor* const given_bias = call[2].optional_tensor();
  const bool is_mean = call[4].boolean(), by_class = call[6].boolean();
  const int64_t ignored = call[5].integer(), most_rows = call[7].integer();
  const std::span<const Argument> mask = call[8].items();
  if (input.dim() != 2 || weight.dim() != 2 || weight.numel() == 0 ||
      input.size(1) != weight.size(0) || input.type() != Type::kFloat32 ||
      weight.type() != Type::kFloat32 || target.type() != Type::kInt64 ||
      target.sizes() != Ints{input.size(0)} || most_rows < 1 || mask.size() != 3 ||
      (given_bias && given_bias->sizes() != Ints{weight.size(1)})) {
    return call.refuse("The product of ", describe(input), " and ", describe(weight),
                       " cannot have this loss, with the target ", describe(target), ".");
  }
  const int64_t rows = input.size(0), width = input.size(1), classes = weight.size(1);

  // An ignored row has no loss and no gradient, so it needs no logits.
  const Tensor dense_target = contiguous(target);
  std::vector<int64_t> counted, labels;
  for (int64_t row = 0; row < rows; ++row) {
    if (const int64_t label = dense_target.data<int64_t>()[row]; label != ignored) {
      if (label < 0 || label >= classes) {
        return call.refuse<IndexError>("The target ", label, " is out of bounds for ", classes,
                                       " classes.");
      }
      counted.push_back(row);
      labels.push_back(label);
    }
  }
  const int64_t count = std::ssize(counted);

  const auto gradient = [&](Result result, Ints sizes, bool is_cleared) -> float* {
    if (!mask[result - kOfInput].boolean()) {
      return nullptr;
    }
    const Tensor& made = call.make(result, sizes);
    is_cleared ? fill(made, 0) : void();
    return made.mutable_data<float>();
  };
  float* const of_input = gradient(kOfInput, {rows, width}, count < rows);
  float* const of_weight =
      gradient(kOfWeight, {by_class ? classes : width, by_class ? width : classes}, count == 0);
  float* const of_bias = gradient(kOfBias, {classes}, true);
  float* const block = call.floats(kBlock, {std::min(rows, most_rows), classes});
  const Tensor bias = given_bias ? contiguous(*given_bias, Type::kFloat32) : Tensor();
  const Matrix inputs{input.data<float>(), input.stride(0), input.stride(1)};
  const Matrix weights{weight.data<float>(), weight.stride(0), weight.stride(1)};

  const int64_t step = count ? even_step(count, std::min(rows, most_rows)) : 0;
  const Scratch scratch(step * (width + 1));
  float *const features = scratch.data(), *const losses = features + step * width;
  const Matrix x{features, width, 1}, slopes{block, classes, 1};
  double total = 0;
  for (int64_t first = 0; first < count; first += step) {
    const int64_t m = std::min(step, count - first);
    for (int64_t row = 0; row < m; ++row) {
      const float* const from = inputs.from(counted[first + row], 0).data;
      for (int64_t j = 0; j < width; ++j) {
        features[row * width + j] = from[j * inputs.column_stride];
      }
    }
    multiply(
        {x, weights, given_bias ? bias.data<float>() : nullptr, block, classes, m, classes, width});
    differentiate(block, m, classes, &labels[first], is_mean ? 1.0f / count : 1, losses);
    for (int64_t row = 0; row < m; ++row) {
      total += losses[row];
    }
    if (of_weight) {
      Product product =
          by_class
              ? Product{slopes.transposed(), x, nullptr, of_weight, width, classes, width, m}
              : Product{x.transposed(), slopes, nullptr, of_weight, classes, width, classes, m};
      product.adds = first > 0;
      multiply(product);
    }
    if (of_bias) {
      add_rows(block, m, classes, of_bias);
    }
    if (of_input) {
      multiply({slopes, weights.transposed(), nullptr, features, width, m, width, classes});
      for (int64_t row = 0; row < m; ++row) {
        std::copy_n(features + row * width, width, of_input + counted[first + row] * width);
      }
    }
  }
  *call.floats(kLoss, {}) = static_cast<float>(is_mean ? total / count : total);
  return true;
}

const Registration rows{{"fatwood::linear_cross_entropy", 9, Types{Type::kFloat32, Type::kInt64},
                         linear_cross_entropy, Rank::kFirst}};

}  // namespace
}  // namespace fatwood::kernels
