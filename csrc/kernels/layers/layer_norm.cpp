#include "csrc/kernels/layers/formats.h"
#include "csrc/kernels/layers/loops.h"
#include "csrc/kernels/layers/staging.h"
#include "csrc/kernels/registry.h"

namespace fatwood::kernels {
namespace {

template <typename T>
void normalise(int64_t rows, int64_t width, double eps, const T* inputs, const T* w, const T* b,
               T* outputs, T* means, T* scales) {
  if (width == 0) {
    std::fill_n(means, rows, 0);
    std::fill_n(scales, rows, NAN);
    return;
  }
  for_rows_in<T>(rows, width * 4, [=](int64_t row) FATWOOD_LAMBDA {
    const T* const x = inputs + row * width;
    const T typical = typical_of(x[0], x[width / 2], x[width - 1]);
    const auto mean = static_cast<T>(typical + sum_in<T>(width, [=](int64_t i) FATWOOD_LAMBDA {
                                                 return x[i] - typical;
                                               }) / width);
    const double squares =
        sum_in<T>(width, [=](int64_t i) FATWOOD_LAMBDA { return (x[i] - mean) * (x[i] - mean); });
    const auto scale = static_cast<T>(1 / std::sqrt(squares / width + eps));
    means[row] = mean;
    scales[row] = scale;
    FATWOOD_VECTORISE
    for (int64_t i = 0; i < width; ++i) {
      outputs[row * width + i] = (x[i] - mean) * scale * w[i] + b[i];
    }
  });
}

template <typename T>
void differentiate(int64_t rows, int64_t width, const T* gradients, const T* inputs, const T* means,
                   const T* scales, const T* w, T* of_input, T* of_weight, T* of_bias) {
  const auto given = [=](int64_t row, int64_t i)
                         FATWOOD_LAMBDA { return gradients[row * width + i]; };
  const auto normalised = [=](int64_t row, int64_t i) FATWOOD_LAMBDA {
    return (inputs[row * width + i] - means[row]) * scales[row];
  };
  for_rows_in<T>(of_input ? rows : 0, width * 4, [=](int64_t row) FATWOOD_LAMBDA {
    const auto weighted = [=](int64_t i) FATWOOD_LAMBDA { return given(row, i) * w[i]; };
    const auto along = [=](int64_t i) FATWOOD_LAMBDA { return weighted(i) * normalised(row, i); };
    const auto shift = static_cast<T>(sum_in<T>(width, weighted) / width);
    const auto slope = static_cast<T>(sum_in<T>(width, along) / width);
    FATWOOD_VECTORISE
    for (int64_t i = 0; i < width; ++i) {
      of_input[row * width + i] = (weighted(i) - shift - normalised(row, i) * slope) * scales[row];
    }
  });
  const int64_t summed = of_weight || of_bias ? width : 0;
  for_columns_in<T>(summed, rows, [=](int64_t first, int64_t count) FATWOOD_LAMBDA {
    ColumnSums sums;
    sums.take<T>(rows, count, [=](int64_t row, int64_t column) FATWOOD_LAMBDA {
      const T term = given(row, first + column);
      return Sums<T>{term, term * normalised(row, first + column)};
    });
    for (const auto& [out, totals] : {std::pair(of_bias, sums.plain), {of_weight, sums.product}}) {
      if (out) {
        std::copy_n(totals, count, out + first);
      }
    }
  });
}

bool accepts(const Call& call, const Tensor& input, Ints shape, const Tensor* weight,
             const Tensor* bias) {
  if (!kFloats.has(input.type()) || shape.empty() || shape.size() > input.sizes().size() ||
      shape != Ints(input.sizes().last(shape.size()))) {
    return call.refuse("Layer norm over ", shape, " cannot take ", describe(input), ".");
  }
  for (const Tensor* parameter : {weight, bias}) {
    if (parameter &&
        (parameter->sizes() != shape || !goes_with(input.type(), parameter, parameter->numel()))) {
      return call.refuse("Layer norm of ", describe(input), " over ", shape,
                         " cannot have a weight or bias of ", describe(*parameter), ".");
    }
  }
  return !call.may_decline() || (shape.size() == 1 && weight && tensor_of(&input));
}

bool layer_norm(Call& call) {
  const Tensor& input = call[0].tensor();
  const Sizes shape = call[1].integers();
  const Tensor *weight = call[2].optional_tensor(), *bias = call[3].optional_tensor();
  if (!accepts(call, input, shape, weight, bias) || (call.may_decline() && !bias)) {
    return false;
  }
  const Factors factors(input.sizes(), input.dim() - shape.size(), input.dim());
  Sizes one_a_row(input.sizes());
  std::fill(one_a_row.end() - shape.size(), one_a_row.end(), 1);
  const Type type = input.type(), of_statistics = weight ? weight->type()
                                                  : bias ? bias->type()
                                                         : type;
  Staging staging(call, type);
  const auto run = [&](auto* loops) {
    loops(factors.outer, factors.middle, call[4].real(), staging.read(&input),
          staging.read_or(weight, factors.middle, 1), staging.read_or(bias, factors.middle, 0),
          staging.write(0, input.sizes(), type), staging.write(1, one_a_row, of_statistics),
          staging.write(2, one_a_row, of_statistics));
  };
  staging.is_double() ? run(normalise<double>) : run(normalise<float>);
  return staging.finish();
}

bool layer_norm_backward(Call& call) {
  const Tensor &gradient = call[0].tensor(), &input = call[1].tensor();
  const Sizes shape = call[2].integers();
  const Tensor &mean = call[3].tensor(), &scale = call[4].tensor();
  const Tensor *weight = call[5].optional_tensor(), *bias = call[6].optional_tensor();
  if (!accepts(call, input, shape, weight, bias)) {
    return false;
  }
  const Factors factors(input.sizes(), input.dim() - shape.size(), input.dim());
  const Type type = input.type();
  if (gradient.sizes() != input.sizes() || !goes_with(type, &mean, factors.outer) ||
      !goes_with(type, &scale, factors.outer)) {
    return call.refuse("The gradient ", describe(gradient), " and the statistics ", describe(mean),
                       " and ", describe(scale), " are not those of ", describe(input), ".");
  }
  Staging staging(call, type);
  const auto run = [&](auto* loops) {
    loops(factors.outer, factors.middle, staging.read(&gradient), staging.read(&input),
          staging.read(&mean), staging.read(&scale), staging.read_or(weight, factors.middle, 1),
          staging.write_if_wanted(0, input.sizes(), type),
          staging.write_if_wanted(1, shape, weight ? weight->type() : type),
          staging.write_if_wanted(2, shape, bias ? bias->type() : type));
  };
  staging.is_double() ? run(differentiate<double>) : run(differentiate<float>);
  return staging.finish();
}

const Registration rows{
    {"aten::native_layer_norm", 5, kFloats, layer_norm, Rank::kFirst},
    {"aten::native_layer_norm_backward", 8, kFloats, layer_norm_backward, Rank::kFirst},
};

}  // namespace
}  // namespace fatwood::kernels
