#include "csrc/kernels/layers/formats.h"
#include "csrc/kernels/layers/separable.h"
#include "csrc/kernels/layers/windows.h"
#include "csrc/kernels/registry.h"

namespace fatwood::kernels {
namespace {

// A window's number of elements is a product over the axes, so each axis divides by its own part.
// A `divisor` other than 0 takes the place of that number.
bool average(Call& call, const Pooling& pooling, bool is_backward, bool counts_padding = false,
             int64_t divisor = 0) {
  const Tensor &given = call[0].tensor(), &input = call[is_backward].tensor();
  if (is_backward) {
    pooling.check_result(given);
  }
  const bool channels_last = pooling.rank == 2 && is_channels_last(input);
  const Separable form{pooling.rank, is_backward ? input.sizes() : Ints(pooling.sizes),
                       channels_last, is_backward};
  return map_axes(call, given, form, [&](size_t axis, AxisMap& map) {
    const Windows& windows = pooling.axes[3 - pooling.rank + axis];
    for (int64_t position = 0; position < windows.output; ++position) {
      const Window window = windows.at(position);
      const int64_t count = counts_padding ? window.padded_count : window.count;
      const double weight = 1.0 / (divisor == 0 ? count : axis == 0 ? divisor : 1);
      for (int64_t tap = 0; tap < window.count; ++tap) {
        map.add(window.first + tap, weight);
      }
      map.next();
    }
  });
}

bool run_sliding(Call& call, size_t rank, bool is_backward) {
  const std::span<const Argument> arguments = call.arguments().subspan(is_backward);
  const Pooling pooling = Pooling::sliding(arguments[0].tensor(), rank, arguments.subspan(1),
                                           nullptr, arguments[4].boolean());
  const int64_t divisor = arguments[6].is_none() ? 0 : arguments[6].integer();
  if (!arguments[6].is_none() && divisor == 0) {
    return call.refuse("The divisor of average pooling cannot be 0.");
  }
  return average(call, pooling, is_backward, arguments[5].boolean(), divisor);
}

template <size_t kRank, bool kBackward>
bool sliding(Call& call) {
  return run_sliding(call, kRank, kBackward);
}

template <size_t kRank>
bool adaptive(Call& call) {
  return average(call, Pooling::adaptive(call[0].tensor(), kRank, call[1].integers()), false);
}

template <size_t kRank>
bool adaptive_backward(Call& call) {
  const Ints sizes = call[0].tensor().sizes();
  const Ints pooled = sizes.last(std::min(kRank, sizes.size()));
  return average(call, Pooling::adaptive(call[1].tensor(), kRank, pooled), true);
}

const Registration rows{
    {"aten::avg_pool2d", 7, kFloats, sliding<2, false>},
    {"aten::avg_pool3d", 7, kFloats, sliding<3, false>},
    {"aten::avg_pool2d_backward", 8, kFloats, sliding<2, true>},
    {"aten::avg_pool3d_backward", 8, kFloats, sliding<3, true>},
    {"aten::_adaptive_avg_pool2d", 2, kFloats, adaptive<2>},
    {"aten::_adaptive_avg_pool3d", 2, kFloats, adaptive<3>},
    {"aten::_adaptive_avg_pool2d_backward", 2, kFloats, adaptive_backward<2>},
    {"aten::_adaptive_avg_pool3d_backward", 2, kFloats, adaptive_backward<3>},
};

}  // namespace
}  // namespace fatwood::kernels
