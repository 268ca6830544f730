#include "csrc/kernels/layers/formats.h"
#include "csrc/kernels/layers/planes.h"
#include "csrc/kernels/layers/staging.h"
#include "csrc/kernels/registry.h"

namespace fatwood::kernels {
namespace {

// The arguments from N on.
struct Groups {
  Groups(const Call& call, size_t first)
      : samples(call[first].integer()),
        channels(call[first + 1].integer()),
        size(call[first + 2].integer()),
        count(call[first + 3].integer()) {}

  bool accept(const Call& call, const Tensor& input, const Tensor* weight,
              const Tensor* bias) const {
    if (samples < 0 || channels < 0 || size < 0 || count <= 0 || channels % count != 0 ||
        bytes_for({channels, samples, size}, input.type()) != input.nbytes()) {
      return call.refuse("Group norm cannot take ", describe(input), " as ", samples,
                         " samples of ", channels, " channels in ", count, " groups, with ", size,
                         " elements a channel.");
    }
    return (goes_with(input.type(), weight, channels) && goes_with(input.type(), bias, channels)) ||
           call.refuse("The weight and bias of group norm need ", channels, " elements of ",
                       input.type(), ".");
  }

  int64_t samples, channels, size, count;
};

template <typename T>
void normalise(Groups groups, double eps, const T* x, const T* weights, const T* biases, T* out,
               T* means, T* scales) {
  const int64_t members = groups.channels / groups.count, length = members * groups.size;
  for_rows_in<T>(groups.samples * groups.count, length * 3, [=](int64_t row) FATWOOD_LAMBDA {
    const Moments moments = length ? moments_of(x + row * length, {1, length, 0}) : Moments{0, NAN};
    const double scale = 1 / std::sqrt(moments.variance + eps);
    means[row] = static_cast<T>(moments.mean);
    scales[row] = static_cast<T>(scale);
    for (int64_t member = 0, channel = row % groups.count * members; member < members; ++member) {
      const int64_t first = row * length + member * groups.size;
      transform_plane(
          x + first, out + first, groups.size,
          Affine<T>::of(moments.mean, scale * weights[channel + member], biases[channel + member]));
    }
  });
}

// `terms` has room for each sample's terms of the weight's gradient, and then of the bias's.
template <typename T>
void differentiate(Groups groups, const T* g, const T* x, const T* means, const T* scales,
                   const T* weights, T* of_input, T* of_weight, T* of_bias, T* terms) {
  const int64_t members = groups.channels / groups.count, length = members * groups.size;
  T* const bias_terms = terms + groups.samples * groups.channels;
  for_rows_in<T>(groups.samples * groups.count, length * 4, [=](int64_t row) FATWOOD_LAMBDA {
    const T* const w = weights + row % groups.count * members;
    const double scale = scales[row];
    Sums<double> weighted{};
    for (int64_t member = 0; member < members; ++member) {
      const int64_t plane = row * members + member, first = plane * groups.size;
      const Sums<double> sums =
          sum_gradients(g + first, x + first, means[row], {1, groups.size, 0});
      terms[plane] = static_cast<T>(sums.product * scale);
      bias_terms[plane] = static_cast<T>(sums.plain);
      weighted.plain += sums.plain * w[member];
      weighted.product += sums.product * w[member];
    }
    const double share = scale / length;
    const Affine<T> through{means[row], static_cast<T>(weighted.product * scale * scale * share),
                            static_cast<T>(weighted.plain * share)};
    for (int64_t member = 0; of_input && member < members; ++member) {
      const int64_t first = row * length + member * groups.size;
      differentiate_plane(g + first, x + first, of_input + first, groups.size,
                          scales[row] * w[member], through);
    }
  });
  for (const auto& [out, summed] : {std::pair(of_weight, terms), std::pair(of_bias, bias_terms)}) {
    for (int64_t channel = 0; out && channel < groups.channels; ++channel) {
      out[channel] = static_cast<T>(sum_in<double>(groups.samples, [&](int64_t sample) {
        return summed[sample * groups.channels + channel];
      }));
    }
  }
}

bool group_norm(Call& call) {
  const Tensor& input = call[0].tensor();
  const Tensor *weight = call[1].optional_tensor(), *bias = call[2].optional_tensor();
  const Groups groups(call, 3);
  if (!groups.accept(call, input, weight, bias)) {
    return false;
  }
  const Type type = input.type(), of_statistics = weight ? weight->type()
                                                  : bias ? bias->type()
                                                         : type;
  Staging staging(call, type);
  const auto run = [&](auto* loops) {
    loops(groups, call[7].real(), staging.read(&input), staging.read_or(weight, groups.channels, 1),
          staging.read_or(bias, groups.channels, 0),
          staging.write(0, input.sizes(), type,
                        strides_in_format(input.sizes(), is_channels_last(input))),
          staging.write(1, {groups.samples, groups.count}, of_statistics),
          staging.write(2, {groups.samples, groups.count}, of_statistics));
  };
  staging.is_double() ? run(normalise<double>) : run(normalise<float>);
  return staging.finish();
}

bool group_norm_backward(Call& call) {
  const Tensor &gradient = call[0].tensor(), &input = call[1].tensor();
  const Tensor &mean = call[2].tensor(), &scale = call[3].tensor();
  const Tensor* weight = call[4].optional_tensor();
  const Groups groups(call, 5);
  if (!groups.accept(call, input, weight, nullptr)) {
    return false;
  }
  const Type type = input.type(), of_parameters = weight ? weight->type() : mean.type();
  const int64_t rows = bytes_for({groups.samples, groups.count}, Type::kUInt8);
  if (gradient.sizes() != input.sizes() || !goes_with(type, &mean, rows) ||
      !goes_with(type, &scale, rows)) {
    return call.refuse("The gradient ", describe(gradient), " and the statistics ", describe(mean),
                       " and ", describe(scale), " are not those of ", describe(input), ".");
  }
  Staging staging(call, type);
  const Sizes strides = strides_in_format(input.sizes(), is_channels_last(input));
  const auto run = [&](auto* loops) {
    loops(groups, staging.read(&gradient), staging.read(&input), staging.read(&mean),
          staging.read(&scale), staging.read_or(weight, groups.channels, 1),
          call.wants(0) ? staging.write(0, input.sizes(), type, strides) : Staging::Elements{},
          staging.write_if_wanted(1, {groups.channels}, of_parameters),
          staging.write_if_wanted(2, {groups.channels}, of_parameters),
          staging.scratch(groups.samples * groups.channels * 2));
  };
  staging.is_double() ? run(differentiate<double>) : run(differentiate<float>);
  return staging.finish();
}

const Registration rows{
    {"aten::native_group_norm", 8, kFloats, group_norm},
    {"aten::native_group_norm_backward", 10, kFloats, group_norm_backward},
};

}  // namespace
}  // namespace fatwood::kernels
