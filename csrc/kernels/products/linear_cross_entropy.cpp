#include "csrc/kernels/products/linear_cross_entropy.h"

#include <cmath>

#include "csrc/base/copy.h"
#include "csrc/kernels/products/bfloat16/pairs.h"
#include "csrc/kernels/products/blocks.h"
#include "csrc/kernels/products/float_result.h"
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

// T is the type of the products' factors.
template <typename T>
class PlainLayer final : public LastLayer {
 public:
  explicit PlainLayer(const Tensor& weight)
      : LastLayer(weight.size(0), weight.size(1)),
        weights_{weight.data<T>(), weight.stride(0), weight.stride(1)} {}

  void forward(const float* x, int64_t rows, const float* bias, float* logits) const override {
    const Scratch room(kIsNarrow ? rows * width : 0);
    multiply(ProductOf<T, float>{factor(x, rows, width, room.data()), weights_, bias, logits,
                                 classes, rows, classes, width});
  }

  void backward(const Block& block) const override {
    const Scratch room(kIsNarrow ? block.rows * width : 0);
    const MatrixOf<T> x = factor(block.features, block.rows, width, room.data());
    const MatrixOf<T> slopes = factor(block.slopes, block.rows, classes, block.slopes);
    if (block.of_weight) {
      const auto [left, right] = block.by_class ? std::pair(slopes, x) : std::pair(x, slopes);
      const auto [m, n] = block.by_class ? std::pair(classes, width) : std::pair(width, classes);
      ProductOf<T, float> product{left.transposed(), right, {}, block.of_weight, n, m, n,
                                  block.rows};
      product.adds = !block.is_first;
      multiply(product);
    }
    if (block.of_input) {
      multiply(ProductOf<T, float>{slopes, weights_.transposed(), nullptr, block.of_input, width,
                                   block.rows, width, classes});
    }
  }

 private:
  static constexpr bool kIsNarrow = !std::is_same_v<T, float>;

  // A narrow row lies at the start of its place in `room`, which may be `floats` itself.
  static MatrixOf<T> factor(const float* floats, int64_t rows, int64_t columns, float* room) {
    if constexpr (kIsNarrow) {
      share(rows, grain(columns), [=](int64_t row) {
        pairs::round_rows({floats + row * columns, 0, 1}, 1, columns,
                          reinterpret_cast<T*>(room + row * columns), 0);
      });
      return {reinterpret_cast<T*>(room), 2 * columns, 1};
    } else {
      return {floats, columns, 1};
    }
  }

  MatrixOf<T> weights_;
};

bool with_plain_weight(Call& call) {
  const Tensor& weight = call[1].tensor();
  if (weight.dim() != 2 || weight.numel() == 0 || weight.type() != call[0].tensor().type()) {
    return call.refuse(describe(call[0].tensor()), " and ", describe(weight),
                       " cannot be multiplied.");
  }
  if (weight.type() == Type::kFloat32 || !multiplies_bfloat16()) {
    return linear_cross_entropy(call, PlainLayer<float>(as_floats(weight)));
  }
  return !(call.may_decline() && blas_is_tuned()) &&
         linear_cross_entropy(call, PlainLayer<BFloat16>(weight));
}

const Registration rows{{"fatwood::linear_cross_entropy", 9,
                         Types{Type::kFloat32, Type::kBFloat16, Type::kInt64}, with_plain_weight,
                         Rank::kFirst}};

}  // namespace

bool linear_cross_entropy(Call& call, const LastLayer& layer) {
  const Tensor &given = call[0].tensor(), &target = call[3].tensor();
  const Tensor* const given_bias = call[2].optional_tensor();
  const bool is_mean = call[4].boolean(), by_class = call[6].boolean();
  const int64_t ignored = call[5].integer(), most_rows = call[7].integer();
  const int64_t width = layer.width, classes = layer.classes;
  const std::span<const Argument> mask = call[8].items();
  if (given.dim() != 2 || given.size(1) != width || !kNarrowFloats.has(given.type()) ||
      target.type() != Type::kInt64 || target.sizes() != Ints{given.size(0)} || most_rows < 1 ||
      mask.size() != 3 || (given_bias && given_bias->sizes() != Ints{classes})) {
    return call.refuse("The product of ", describe(given), " and a weight of ",
                       Ints{width, classes}, " cannot have this loss, with the target ",
                       describe(target), ".");
  }
  const Tensor input = as_floats(given);
  const int64_t rows = input.size(0);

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

  const int64_t step = count ? even_step(count, std::min(rows, most_rows)) : 0;
  const Scratch scratch(step * (width + 1));
  float *const features = scratch.data(), *const losses = features + step * width;
  double total = 0;
  for (int64_t first = 0; first < count; first += step) {
    const int64_t m = std::min(step, count - first);
    for (int64_t row = 0; row < m; ++row) {
      const float* const from = inputs.from(counted[first + row], 0).data;
      for (int64_t j = 0; j < width; ++j) {
        features[row * width + j] = from[j * inputs.column_stride];
      }
    }
    layer.forward(features, m, given_bias ? bias.data<float>() : nullptr, block);
    differentiate(block, m, classes, &labels[first], is_mean ? 1.0f / count : 1, losses);
    for (int64_t row = 0; row < m; ++row) {
      total += losses[row];
    }
    if (of_bias) {
      add_rows(block, m, classes, of_bias);
    }
    layer.backward(
        {features, block, m, of_input ? features : nullptr, of_weight, first == 0, by_class});
    for (int64_t row = 0; of_input && row < m; ++row) {
      std::copy_n(features + row * width, width, of_input + counted[first + row] * width);
    }
  }
  *call.floats(kLoss, {}) = static_cast<float>(is_mean ? total / count : total);
  return true;
}

}  // namespace fatwood::kernels
