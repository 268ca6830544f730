// Torch's upsample ops, which shrink as well. Positions are worked out in the type in which torch
// does so, since their rounding decides which pixel is the nearest.
#include <cmath>

#include "csrc/kernels/layers/cubic.h"
#include "csrc/kernels/layers/formats.h"
#include "csrc/kernels/layers/separable.h"
#include "csrc/kernels/registry.h"

namespace fatwood::kernels {
namespace {

enum Mode { kNearest, kNearestExact, kLinear, kCubic };

struct Axis {
  int64_t input, output;
  double factor;  // As the caller gave it, or 0.
  bool aligns_corners;
  bool picks_directly;

  template <typename T>
  T step() const {
    if (aligns_corners) {
      return output > 1 ? static_cast<T>(input - 1) / (output - 1) : 0;
    }
    return factor > 0 ? static_cast<T>(1 / factor) : static_cast<T>(input) / output;
  }

  // A wrong factor can lead anywhere, also to NaN.
  int64_t floor_within(double position, int64_t least) const {
    return position >= least
               ? static_cast<int64_t>(std::floor(std::min<double>(position, input - 1)))
               : least;
  }
};

template <typename T>
void add_taps(Mode mode, const Axis& axis, int64_t position, AxisMap& map) {
  const T step = axis.step<T>();
  if (mode == kNearest || mode == kNearestExact) {
    const double source = (mode == kNearest ? position : position + 0.5) * step;
    const bool rounds_twice = mode == kNearestExact && !axis.picks_directly;
    const double rounded = rounds_twice ? static_cast<T>(source - 0.5) + 0.5 : source;
    return map.add(axis.floor_within(static_cast<float>(rounded), 0), 1);
  }
  if (mode == kLinear && axis.input == axis.output) {
    return map.add(position, 1);
  }
  const auto source =
      static_cast<T>(axis.aligns_corners ? step * position : step * (position + 0.5) - 0.5);
  const int64_t below = axis.floor_within(source, mode == kLinear ? 0 : -1);
  const double fraction = std::clamp<T>(source - below, 0, 1);
  const int64_t reach = mode == kLinear ? 1 : 2;
  for (int64_t tap = 1 - reach; tap <= reach; ++tap) {
    const double distance = std::abs(tap - fraction);
    map.add(std::clamp<int64_t>(below + tap, 0, axis.input - 1),
            mode == kLinear ? 1 - distance : cubic(distance));
  }
}

// Torch has two kernels that find the nearest pixel, and they can differ by one. The direct one
// works in float32, and for kNearest ignores the factor where a length stays or doubles.
bool picks_directly(const Tensor& input, Ints output_sizes, bool is_backward) {
  const bool has_many_channels_last = input.dim() > 3 && input.size(1) > 3 &&
                                      has_strides(input, strides_in_format(input.sizes(), true));
  return is_backward || has_many_channels_last ||
         (output_sizes.size() == 2 && output_sizes[0] <= 128 - output_sizes[1]);
}

bool run(Call& call, Mode mode, size_t rank, bool is_backward) {
  const Tensor& given = call[0].tensor();
  const Sizes lengths = call[1].integers();
  const Sizes input_sizes = is_backward ? call[2].integers() : Sizes(given.sizes());
  if (lengths.size() != rank || input_sizes.size() != rank + 2 || std::ranges::min(lengths) <= 0 ||
      std::ranges::min(Ints(input_sizes).last(rank)) <= 0) {
    return call.refuse("Resizing in ", rank, " dimensions cannot take the shape ",
                       Ints(input_sizes), " to the size ", Ints(lengths), ".");
  }
  Sizes output_sizes{input_sizes[0], input_sizes[1]};
  output_sizes.append(lengths);
  if (is_backward && given.sizes() != output_sizes) {
    return call.refuse("A result of shape ", Ints(output_sizes), " cannot have the gradient ",
                       describe(given), ".");
  }
  const bool copies = mode == kNearest || mode == kNearestExact;
  const bool aligns_corners = !copies && call[2 + is_backward].boolean();
  const bool is_direct = copies && picks_directly(given, lengths, is_backward);
  const auto make = [&](size_t index, AxisMap& map) {
    const Argument& factor = call[call.size() - rank + index];
    Axis axis{map.input, lengths[index], factor.is_none() ? 0 : factor.real(), aligns_corners,
              is_direct};
    if (is_direct && mode == kNearest &&
        (axis.output == axis.input || axis.output - axis.input == axis.input)) {
      axis.factor = 0;
    }
    const bool is_double = given.type() == Type::kFloat64 && !is_direct;
    for (int64_t position = 0; position < axis.output; ++position) {
      (is_double ? add_taps<double> : add_taps<float>)(mode, axis, position, map);
      map.next();
    }
  };
  const bool is_row_major =
      is_backward && (mode == kCubic || (copies && rank == 3));  // As torch's.
  const Separable form{rank, is_backward ? input_sizes : output_sizes,
                       !is_row_major && is_channels_last(given), is_backward};
  return (copies && !is_backward ? gather_axes : map_axes)(call, given, form, make);
}

template <Mode kMode, size_t kRank, bool kBackward>
bool resize(Call& call) {
  return run(call, kMode, kRank, kBackward);
}

template <Mode kMode, size_t kRank>
constexpr Row forward(std::string_view op) {
  return {op, 2 + (kMode >= kLinear) + kRank,
          kMode >= kLinear ? kFloats : kFloats | Types{Type::kUInt8}, resize<kMode, kRank, false>};
}

template <Mode kMode, size_t kRank>
constexpr Row backward(std::string_view op) {
  return {op, 3 + (kMode >= kLinear) + kRank, kFloats, resize<kMode, kRank, true>};
}

const Registration rows{
    forward<kNearest, 1>("aten::upsample_nearest1d"),
    forward<kNearest, 2>("aten::upsample_nearest2d"),
    forward<kNearest, 3>("aten::upsample_nearest3d"),
    forward<kNearestExact, 1>("aten::_upsample_nearest_exact1d"),
    forward<kNearestExact, 2>("aten::_upsample_nearest_exact2d"),
    forward<kNearestExact, 3>("aten::_upsample_nearest_exact3d"),
    forward<kLinear, 1>("aten::upsample_linear1d"),
    forward<kLinear, 2>("aten::upsample_bilinear2d"),
    forward<kLinear, 3>("aten::upsample_trilinear3d"),
    forward<kCubic, 2>("aten::upsample_bicubic2d"),
    backward<kNearest, 1>("aten::upsample_nearest1d_backward"),
    backward<kNearest, 2>("aten::upsample_nearest2d_backward"),
    backward<kNearest, 3>("aten::upsample_nearest3d_backward"),
    backward<kNearestExact, 1>("aten::_upsample_nearest_exact1d_backward"),
    backward<kNearestExact, 2>("aten::_upsample_nearest_exact2d_backward"),
    backward<kNearestExact, 3>("aten::_upsample_nearest_exact3d_backward"),
    backward<kLinear, 1>("aten::upsample_linear1d_backward"),
    backward<kLinear, 2>("aten::upsample_bilinear2d_backward"),
    backward<kLinear, 3>("aten::upsample_trilinear3d_backward"),
    backward<kCubic, 2>("aten::upsample_bicubic2d_backward"),
};

}  // namespace
}  // namespace fatwood::kernels
