#include "csrc/kernels/spatial/geometry.h"

#include <numeric>

#include "csrc/kernels/products/blocks.h"

namespace fatwood::kernels {

Phase::Phase(const Axis& forward, int64_t remainder) : last_tap(forward.taps - 1) {
  const auto distance = [&] { return last_tap * forward.dilation - forward.padding - remainder; };
  while (last_tap >= 0 && distance() % forward.stride != 0) {
    --last_tap;
  }
  const int64_t divisor = std::gcd(forward.stride, forward.dilation);
  tap_step = forward.stride / divisor;
  axis = {.in = forward.out,
          .out = pieces_of(forward.in - remainder, forward.stride),
          .taps = last_tap < 0 ? 0 : last_tap / tap_step + 1,
          .padding = last_tap < 0 ? 0 : distance() / forward.stride,
          .dilation = forward.dilation / divisor};
}

}  // namespace fatwood::kernels
