// The sizes of a convolution. A transposed one is described by the one whose gradient it is.
#pragma once

#include <array>
#include <cstdint>

namespace fatwood::kernels {

// Place p of the output and tap t of the filter meet place p stride + t dilation - padding of the
// input, which may lie outside it.
struct Axis {
  int64_t in = 1, out = 1, taps = 1, stride = 1, padding = 0, dilation = 1;

  bool is_pointwise() const { return taps == 1 && stride == 1 && padding == 0 && in == out; }
};

// Its tensors are row-major, and none is empty.
struct Convolution {
  int64_t images, groups;
  int64_t channels, filters;  // In one group.
  std::array<Axis, 3> axes;   // With fewer dimensions, the first ones have a size of 1.

  int64_t in_plane() const { return axes[0].in * axes[1].in * axes[2].in; }
  int64_t out_plane() const { return axes[0].out * axes[1].out * axes[2].out; }
  int64_t taps() const { return axes[0].taps * axes[1].taps * axes[2].taps; }

  bool is_pointwise() const {
    return axes[0].is_pointwise() && axes[1].is_pointwise() && axes[2].is_pointwise();
  }
};

// The places of the input that leave one remainder by the stride all meet the same taps. So their
// gradient is a convolution of the output's, with a stride of 1.
struct Phase {
  Phase(const Axis& forward, int64_t remainder);

  // The filter's own number for a tap of `axis`.
  int64_t tap(int64_t index) const { return last_tap - index * tap_step; }

  Axis axis;  // It may have no taps, and negative padding.
  int64_t last_tap, tap_step;
};

}  // namespace fatwood::kernels
