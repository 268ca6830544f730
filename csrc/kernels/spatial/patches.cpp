#include "csrc/kernels/spatial/patches.h"

#include <algorithm>

#include "csrc/kernels/products/blocks.h"
#include "csrc/kernels/products/tiles.h"

namespace fatwood::kernels {
namespace {

// The lanes of a register that are in one line of the output.
struct Segment {
  int64_t image, z, y, x;
  int64_t lane, count;
};

}  // namespace

Patches::Patches(const Convolution& c, const float* input)
    : axes_(c.axes),
      plane_(c.in_plane()),
      image_(c.groups * c.channels * plane_),
      taps_(c.taps()),
      input_(input, c.images * image_) {
  // Longer lines make fewer runs.
  for (int turn = 0; turn < 2 && axes_[2].is_pointwise(); ++turn) {
    const Axis& y = axes_[1];
    const int64_t width = axes_[2].in;
    if (y.stride == 1 || width == 1) {
      axes_ = {Axis{}, axes_[0],
               Axis{y.in * width, y.out * width, y.taps, y.stride, y.padding * width,
                    y.dilation * width}};
    }
  }
  const Axis& x = axes_[2];
  for (int64_t tap = 0; tap < x.taps; ++tap) {
    const int64_t before = x.padding - tap * x.dilation;
    inside_.push_back({pieces_of(std::max<int64_t>(before, 0), x.stride),
                       pieces_of(std::max<int64_t>(x.in + before, 0), x.stride)});
  }
}

void Patches::select(int64_t first, int64_t count, int64_t row_stride, int64_t panel_stride) {
  const auto [z, y, x] = axes_;
  const int64_t width = panel_width() / 2, registers = pieces_of(count, width);
  row_stride_ = row_stride;
  firsts_.resize(registers * taps_);
  others_.clear();
  const int64_t line = first / x.out;
  Segment next{line / y.out / z.out, line / y.out % z.out, line % y.out, first % x.out, 0, 0};
  for (int64_t index = 0; index < registers; ++index) {
    Run* const runs = firsts_.data() + index * taps_;
    const int64_t to = index / 2 * panel_stride + index % 2 * width;
    for (int64_t tap = 0; tap < taps_; ++tap) {
      runs[tap] = {0, to + tap * row_stride, 0};
    }
    const int64_t lanes = std::min(width, count - index * width);
    for (next.lane = 0; next.lane < lanes; next.lane += next.count) {
      next.count = std::min(lanes - next.lane, x.out - next.x);
      const Segment s = next;
      for (int64_t tap_x = 0; tap_x < x.taps; ++tap_x) {
        const int64_t begin = std::max<int64_t>(inside_[tap_x].begin - s.x, 0);
        const int64_t end = std::min(inside_[tap_x].end - s.x, s.count);
        if (begin >= end) {
          continue;
        }
        const uint64_t bits = ((uint64_t{1} << end) - (uint64_t{1} << begin)) << s.lane;
        const int64_t base =
            s.image * image_ + (s.x - s.lane) * x.stride + tap_x * x.dilation - x.padding;
        for (int64_t tap_z = 0; tap_z < z.taps; ++tap_z) {
          const int64_t at_z = s.z * z.stride + tap_z * z.dilation - z.padding;
          for (int64_t tap_y = 0; at_z >= 0 && at_z < z.in && tap_y < y.taps; ++tap_y) {
            const int64_t at_y = s.y * y.stride + tap_y * y.dilation - y.padding;
            if (at_y < 0 || at_y >= y.in) {
              continue;
            }
            const int64_t from = base + (at_z * y.in + at_y) * x.in;
            Run& run = runs[(tap_z * y.taps + tap_y) * x.taps + tap_x];
            if (!run.lanes || run.from == from) {
              run.from = from, run.lanes |= bits;
            } else {
              others_.push_back({from, run.to, bits});
            }
          }
        }
      }
      if ((next.x += next.count) == x.out && (next.x = 0, ++next.y == y.out) &&
          (next.y = 0, ++next.z == z.out)) {
        next.z = 0, ++next.image;
      }
    }
  }
}

void Patches::write(int64_t channel, int64_t channels, float* to) const {
  gather({firsts_, others_, axes_[2].stride, channels, plane_, taps_ * row_stride_, input_,
          channel * plane_, to});
}

}  // namespace fatwood::kernels
