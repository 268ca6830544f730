#include <optional>
#include <utility>

#include "csrc/base/copy.h"
#include "csrc/kernels/layers/formats.h"
#include "csrc/kernels/layers/planes.h"
#include "csrc/kernels/layers/staging.h"
#include "csrc/kernels/registry.h"

namespace fatwood::kernels {
namespace {

// The loops see an input as samples, channels and a plane. With the channels last, each pixel is a
// sample, so that the channels are the columns of a matrix.
struct Layout {
  explicit Layout(const Tensor& input)
      : strides(strides_in_format(input.sizes(), is_channels_last(input))),
        shape(input.sizes(), 1, 2) {
    if (!strides.empty()) {
      shape.outer *= std::exchange(shape.inner, 1);
    }
  }

  Sizes strides;
  Factors shape;
};

// An Affine for each channel, with each of its parts in an array of its own.
template <typename T>
struct Affines {
  FATWOOD_INLINE Affine<T> operator[](int64_t channel) const {
    return {parts[channel], parts[count + channel], parts[2 * count + channel]};
  }

  FATWOOD_INLINE void set(int64_t channel, Affine<T> affine) const {
    parts[channel] = affine.centre;
    parts[count + channel] = affine.scale;
    parts[2 * count + channel] = affine.shift;
  }

  T* parts;
  int64_t count;
};

// The loops compute in T, on images that are stored as S. Only their channels-last form has two.
template <typename T, typename S>
void transform(Factors shape, Affines<T> affines, const S* x, S* out, const Epilogue* epilogue) {
  const int64_t channels = shape.middle, size = shape.inner;
  if (size == 1) {
    const int64_t step = 2048 / channels + 1;
    return for_ranges_in<T>(shape.outer, channels, [=](int64_t begin, int64_t end) FATWOOD_LAMBDA {
      for (int64_t first = begin; first < end; first += step) {
        const int64_t last = std::min(first + step, end);
        for (int64_t row = first; row < last; ++row) {
          for_overlapping(channels, [=](int64_t channel) FATWOOD_LAMBDA {
            out[row * channels + channel] = S(affines[channel](x[row * channels + channel]));
          });
        }
        hand_over(epilogue, out + first * channels, last - first, channels, channels);
      }
    });
  }
  if constexpr (std::is_same_v<T, S>) {
    for_ranges_in<T>(shape.outer * channels, size, [=](int64_t begin, int64_t end) FATWOOD_LAMBDA {
      for (int64_t plane = begin, channel = begin % channels; plane < end; ++plane) {
        transform_plane(x + plane * size, out + plane * size, size, affines[channel]);
        channel = channel + 1 < channels ? channel + 1 : 0;
      }
    });
  }
}

template <typename T, typename S>
void infer(Factors shape, double eps, const S* x, const T* weights, const T* biases, const T* means,
           const T* variances, S* out, T* scratch, const Epilogue* epilogue) {
  const Affines<T> affines{scratch, shape.middle};
  for_ranges_in<T>(shape.middle, 1, [=](int64_t begin, int64_t end) FATWOOD_LAMBDA {
    FATWOOD_VECTORISE_SHORT
    for (int64_t channel = begin; channel < end; ++channel) {
      const T scale = weights[channel] / ops::square_root(variances[channel] + static_cast<T>(eps));
      affines.set(channel, {means[channel], scale, biases[channel]});
    }
  });
  transform(shape, affines, x, out, epilogue);
}

// A few rows give each column a centre that is nearly always close enough for one pass over all.
template <typename T, typename S>
std::vector<Moments> moments_of_columns(const S* x, int64_t rows, int64_t columns) {
  constexpr int64_t kSampled = 32;
  std::vector<T> centres(x + rows / 2 * columns, x + (rows / 2 + 1) * columns);
  std::vector<Moments> moments(columns);
  bool is_far = true;
  for (int pass = 0; pass < 3 && is_far; ++pass) {
    const int64_t taken = pass == 0 ? std::min(rows, kSampled) : rows,
                  step = rows / taken * columns;
    const auto sums = sum_each_column<T>(
        taken, columns, [=, centres = centres.data()](int64_t row, int64_t column) FATWOOD_LAMBDA {
          const T distance = x[row * step + column] - centres[column];
          return Sums<T>{distance, distance * distance};
        });
    is_far = pass == 0;
    for (int64_t column = 0; column < columns; ++column) {
      moments[column] = Moments::around(centres[column], sums[column], taken);
      if (pass == 0 || moments[column].is_far_from(centres[column])) {
        centres[column] = static_cast<T>(moments[column].mean);
        is_far = true;
      }
    }
  }
  return moments;
}

template <typename T, typename S>
void train(Factors shape, double momentum, double eps, const S* x, const T* weights,
           const T* biases, T* running_means, T* running_variances, S* out, T* means, T* scales,
           T* scratch, const Epilogue* epilogue) {
  const int64_t channels = shape.middle, count = shape.outer * shape.inner;
  const auto settle = [=](int64_t channel, Moments moments) FATWOOD_LAMBDA {
    const double scale =
        moments.variance == 0 && eps == 0 ? 0 : 1 / std::sqrt(moments.variance + eps);
    means[channel] = static_cast<T>(moments.mean);
    scales[channel] = static_cast<T>(scale);
    const auto blend = [=](T* running, double value) FATWOOD_LAMBDA {
      if (running) {
        running[channel] = static_cast<T>(momentum * value + (1 - momentum) * running[channel]);
      }
    };
    blend(running_means, moments.mean);
    blend(running_variances, moments.variance * count / (count - 1));
    return Affine<T>::of(moments.mean, scale * weights[channel], biases[channel]);
  };
  if constexpr (std::is_same_v<T, S>) {
    if (shape.inner > 1) {
      // A channel is transformed while it is still in the cache.
      const Planes planes{shape.outer, shape.inner, channels * shape.inner};
      return for_rows_in<T>(channels, count * 3, [=](int64_t channel) FATWOOD_LAMBDA {
        const Affine<T> affine = settle(channel, moments_of(x + channel * planes.size, planes));
        for (int64_t sample = 0; sample < planes.count; ++sample) {
          const int64_t first = sample * planes.step + channel * planes.size;
          transform_plane(x + first, out + first, planes.size, affine);
        }
      });
    }
  }
  const Affines<T> affines{scratch, channels};
  const std::vector<Moments> moments = moments_of_columns<T>(x, count, channels);
  for (int64_t channel = 0; channel < channels; ++channel) {
    affines.set(channel, settle(channel, moments[channel]));
  }
  transform(shape, affines, x, out, epilogue);
}

// In training `spreads` are the saved inverse deviations, and otherwise the running variances.
template <typename T, typename S>
void differentiate(Factors shape, bool is_training, double eps, const S* g, const S* x,
                   const T* weights, const T* means, const T* spreads, S* of_input, T* of_weight,
                   T* of_bias, T* scratch) {
  const int64_t channels = shape.middle, count = shape.outer * shape.inner;
  const bool needs_sums = is_training || of_weight || of_bias;
  const Affines<T> affines{scratch, channels};
  T* const gains = scratch + 3 * channels;
  const auto settle = [=](int64_t channel, Sums<double> sums) FATWOOD_LAMBDA {
    const double scale = is_training ? spreads[channel] : 1 / std::sqrt(spreads[channel] + eps);
    const double gain = scale * weights[channel], share = gain / count;
    if (of_weight) {
      of_weight[channel] = static_cast<T>(sums.product * scale);
    }
    if (of_bias) {
      of_bias[channel] = static_cast<T>(sums.plain);
    }
    gains[channel] = static_cast<T>(gain);
    affines.set(channel, is_training
                             ? Affine<T>{means[channel],
                                         static_cast<T>(sums.product * scale * scale * share),
                                         static_cast<T>(sums.plain * share)}
                             : Affine<T>{0, gains[channel], 0});
  };
  if (shape.inner > 1) {
    if constexpr (std::is_same_v<T, S>) {
      const Planes planes{shape.outer, shape.inner, channels * shape.inner};
      for_rows_in<T>(channels, count * 4, [=](int64_t channel) FATWOOD_LAMBDA {
        int64_t first = channel * planes.size;
        settle(channel, needs_sums ? sum_gradients(g + first, x + first, means[channel], planes)
                                   : Sums<double>{});
        for (int64_t sample = 0; of_input && is_training && sample < planes.count; ++sample) {
          differentiate_plane(g + first, x + first, of_input + first, planes.size, gains[channel],
                              affines[channel]);
          first += planes.step;
        }
      });
    }
  } else {
    const auto sums = sum_each_column<T>(needs_sums ? count : 0, channels,
                                         [=](int64_t row, int64_t channel) FATWOOD_LAMBDA {
                                           const int64_t i = row * channels + channel;
                                           return Sums<T>{g[i], g[i] * (x[i] - means[channel])};
                                         });
    for (int64_t channel = 0; channel < channels; ++channel) {
      settle(channel, sums[channel]);
    }
    for_rows_in<T>(of_input && is_training ? count : 0, channels, [=](int64_t row) FATWOOD_LAMBDA {
      for_overlapping(channels, [=](int64_t channel) FATWOOD_LAMBDA {
        const int64_t i = row * channels + channel;
        of_input[i] = S(g[i] * gains[channel] - affines[channel](x[i]));
      });
    });
  }
  if (of_input && !is_training) {
    transform(shape, affines, g, of_input, nullptr);
  }
}

// The type of the statistics and of the parameters' gradients, or none if the call is declined.
std::optional<Type> checked_type(const Call& call, const Tensor& input,
                                 std::initializer_list<const Tensor*> per_channel) {
  if (input.dim() < 2) {
    return call.refuse("Batch norm needs a batch and channels, not ", describe(input), "."),
           std::nullopt;
  }
  Type type = input.type();
  for (const Tensor* tensor : per_channel) {
    if (!goes_with(input.type(), tensor, input.size(1))) {
      return call.refuse("Batch norm of ", describe(input), " cannot have a weight, bias or ",
                         "statistic of ", describe(*tensor), "."),
             std::nullopt;
    }
    type = tensor && tensor->type() != input.type() ? tensor->type() : type;
  }
  return type;
}

bool is_narrow_pixels(const Tensor& input) {
  return input.type() == Type::kBFloat16 && input.numel() > 0 && Layout(input).shape.inner == 1;
}

// Calls `run(T(), S())`.
template <typename Run>
void with_types(const Staging& staging, Type stored, Run run) {
  stored == Type::kBFloat16 ? run(float(), BFloat16())
  : staging.is_double()     ? run(double(), double())
                            : run(float(), float());
}

bool zeros_for_nothing(Call& call, const Tensor& input, Type type) {
  call.make(0, input.sizes(), input.type());
  fill(call.make(1, {input.size(1)}, type), 0);
  fill(call.make(2, {input.size(1)}, type), 0);
  return true;
}

bool run_forward(Call& call, bool is_training, double momentum, double eps) {
  const Tensor& input = call[0].tensor();
  const Tensor *weight = call[1].optional_tensor(), *bias = call[2].optional_tensor();
  const Tensor *mean = call[3].optional_tensor(), *variance = call[4].optional_tensor();
  const std::optional<Type> type = checked_type(call, input, {weight, bias, mean, variance});
  if (!type) {
    return false;
  }
  if (!mean != !variance || (!is_training && !mean)) {
    return call.refuse("Batch norm needs a running mean and variance, or in training neither.");
  }
  if (input.numel() == 0) {
    return zeros_for_nothing(call, input, input.type());
  }
  const auto [strides, shape] = Layout(input);
  Staging staging(call, input.type());
  const Type stored = is_narrow_pixels(input) ? input.type() : working_type(input.type());
  const auto x = staging.read_as(stored, &input, strides),
             scratch = staging.scratch(3 * shape.middle);
  const auto w = staging.read_or(weight, shape.middle, 1);
  const auto b = staging.read_or(bias, shape.middle, 0);
  const auto out = staging.write_as(stored, 0, input.sizes(), input.type(), strides, strides);
  const auto means = staging.write(1, {is_training ? shape.middle : 0}, *type);
  const auto scales = staging.write(2, {is_training ? shape.middle : 0}, *type);
  const bool is_direct = input.type() == stored && !staging.is_double() && shape.inner == 1;
  const Epilogue* const epilogue = is_direct ? call.epilogue() : nullptr;
  with_types(staging, stored, [&]<typename T, typename S>(T, S) {
    is_training ? train<T, S>(shape, momentum, eps, x, w, b, staging.update(mean),
                              staging.update(variance), out, means, scales, scratch, epilogue)
                : infer<T, S>(shape, eps, x, w, b, staging.read(mean), staging.read(variance), out,
                              scratch, epilogue);
  });
  return staging.finish();
}

bool batch_norm(Call& call) {
  return (is_narrow_pixels(call[0].tensor()) || !is_better_declined(call, true)) &&
         run_forward(call, call[5].boolean(), call[6].real(), call[7].real());
}

bool batch_norm_no_training(Call& call) { return run_forward(call, false, 0, call[6].real()); }

bool batch_norm_backward(Call& call) {
  const bool is_narrow = tensor_of(call[0], Type::kBFloat16) && is_narrow_pixels(call[1].tensor());
  if (call.may_decline() && !is_narrow && !(tensor_of(call[0]) && tensor_of(call[1]))) {
    return false;
  }
  const Tensor &gradient = call[0].tensor(), &input = call[1].tensor();
  const bool is_training = call[7].boolean();
  const Tensor* weight = call[2].optional_tensor();
  const Tensor* mean = call[is_training ? 5 : 3].optional_tensor();
  const Tensor* spread = call[is_training ? 6 : 4].optional_tensor();
  const std::optional<Type> type = checked_type(call, input, {weight, mean, spread});
  if (!type) {
    return false;
  }
  if (gradient.sizes() != input.sizes() || !mean || !spread) {
    return call.refuse("The backward pass of batch norm needs its statistics, and a gradient of ",
                       describe(input), ". It has one of ", describe(gradient), ".");
  }
  if (input.numel() == 0) {
    return zeros_for_nothing(call, input, *type);
  }
  const auto [strides, shape] = Layout(input);
  Staging staging(call, input.type());
  const Type stored = is_narrow ? input.type() : working_type(input.type());
  with_types(staging, stored, [&]<typename T, typename S>(T, S) {
    differentiate<T, S>(
        shape, is_training, call[8].real(), staging.read_as(stored, &gradient, strides),
        staging.read_as(stored, &input, strides), staging.read_or(weight, shape.middle, 1),
        staging.read(mean), staging.read(spread),
        call.wants(0) ? staging.write_as(stored, 0, input.sizes(), input.type(), strides, strides)
                      : Staging::Elements{},
        staging.write_if_wanted(1, {shape.middle}, *type),
        staging.write_if_wanted(2, {shape.middle}, *type), staging.scratch(4 * shape.middle));
  });
  return staging.finish();
}

const Registration rows{
    {"aten::native_batch_norm", 8, kFloats, batch_norm, Rank::kFirst},
    {"aten::_native_batch_norm_legit_no_training", 7, kFloats, batch_norm_no_training},
    {"aten::native_batch_norm_backward", 10, kFloats, batch_norm_backward, Rank::kFirst},
};

}  // namespace
}  // namespace fatwood::kernels
