// Turns a convolution into passes, and packs their weights.
#include "csrc/kernels/spatial/dense.h"

#include "csrc/base/threads.h"
#include "csrc/kernels/products/panels.h"
#include "csrc/kernels/spatial/pass.h"
#include "csrc/kernels/unchanging.h"

namespace fatwood::kernels::dense {
namespace {

void pack_weights(const Pass& pass, const float* weights, int64_t group_stride, float* packed) {
  const int64_t taps = pass.taps(), step = pass.block_channels(), rows = pass.strip_rows();
  const int64_t blocks = pieces_of(pass.channels, step), row_stride = pass.filter_stride;
  parallel_for(0, pass.groups * blocks, grain(rows * step * taps), [&](int64_t begin, int64_t end) {
    for (int64_t task = begin; task < end; ++task) {
      const int64_t group = task / blocks, first = task % blocks * step;
      const int64_t count = std::min(step, pass.channels - first);
      float* const block = packed + (group * pass.channels + first) * taps * rows;
      const float* const source = weights + group * group_stride + first * pass.channel_stride;
      const int64_t even = taps == 1 ? pass.filters / kStripRows * kStripRows : 0;
      if (even) {
        pack_strips({source + pass.tap_offsets[0], row_stride, pass.channel_stride}, even, count,
                    block);
      }
      // The weights are read in the order in which they lie, in a few streams.
      const int64_t span = pass.channel_stride > row_stride ? 8 : count;
      for (int64_t start = 0; start < count; start += span) {
        for (int64_t row = even; row < rows; row += kStripRows) {
          const int64_t height = std::min(kStripRows, pass.filters - row);
          float* to = block + (row * count + start * kStripRows) * taps;
          for (int64_t channel = start; channel < std::min(start + span, count); ++channel) {
            const float* const from = source + row * row_stride + channel * pass.channel_stride;
            for (const int64_t offset : pass.tap_offsets) {
              for (int64_t i = 0; i < kStripRows; ++i) {
                *to++ = i < height ? from[offset + i * row_stride] : 0;
              }
            }
          }
        }
      }
    }
  });
}

// All that the packed weights of the passes depend on.
Sizes key_of(const Convolution& c, const Tensor& weight, bool is_backward) {
  Sizes key{is_backward, weight.offset(), c.groups, c.channels, c.filters};
  for (const Axis& axis : c.axes) {
    key.push_back(axis.taps);
    if (is_backward) {
      key.append(Ints{axis.stride, axis.padding, axis.dilation, std::min(axis.stride, axis.in)});
    }
  }
  return key;
}

// Those that meet any taps.
std::vector<Pass> phases_of(const Convolution& c) {
  std::vector<std::pair<int64_t, Phase>> phases[3];
  for (int dim = 0; dim < 3; ++dim) {
    const Axis& axis = c.axes[dim];
    for (int64_t remainder = 0; remainder < std::min(axis.stride, axis.in); ++remainder) {
      if (const Phase phase(axis, remainder); phase.axis.taps > 0) {
        phases[dim].emplace_back(remainder, phase);
      }
    }
  }
  const auto& [depth, height, width] = c.axes;
  std::vector<Pass> passes;
  for (const auto& [first_z, z] : phases[0]) {
    for (const auto& [first_y, y] : phases[1]) {
      for (const auto& [first_x, x] : phases[2]) {
        Pass& pass = passes.emplace_back(
            Pass{{c.images, c.groups, c.filters, c.channels, {z.axis, y.axis, x.axis}},
                 c.taps(),
                 c.channels * c.taps(),
                 {},
                 c.in_plane(),
                 (first_z * height.in + first_y) * width.in + first_x,
                 {depth.stride * height.in * width.in, height.stride * width.in, width.stride}});
        for (int64_t tap = 0; tap < pass.taps(); ++tap) {
          const int64_t line = tap / x.axis.taps;
          pass.tap_offsets.push_back(
              (z.tap(line / y.axis.taps) * height.taps + y.tap(line % y.axis.taps)) * width.taps +
              x.tap(tap % x.axis.taps));
        }
      }
    }
  }
  return passes;
}

}  // namespace

void forward(const Convolution& c, const float* input, const Tensor& weight, const float* bias,
             float* out) {
  const int64_t depth = c.channels * c.taps(), width = c.axes[2].out;
  Pass pass{c, depth, c.taps(), {}, c.out_plane(), 0, {c.axes[1].out * width, width, 1}};
  const float* const strips =
      prepared_copy(weight, key_of(c, weight, false), pass.strip_floats(), [&](float* to) {
        for (int64_t tap = 0; tap < c.taps(); ++tap) {
          pass.tap_offsets.push_back(tap);
        }
        pack_weights(pass, weight.data<float>(), c.filters * depth, to);
      });
  run(pass, {input, strips ? strips : weight.data<float>(), strips != nullptr, bias, out});
}

void backward(const Convolution& c, const float* gradient, const Tensor& weight, const float* bias,
              float* out) {
  const std::vector<Pass> passes = phases_of(c);
  int64_t floats = 0, reached = 0;
  for (const Pass& pass : passes) {
    floats += pass.strip_floats();
    reached += pass.out_plane();
  }
  if (const int64_t plane = c.in_plane(), channels = c.groups * c.channels; reached < plane) {
    parallel_for(0, c.images * channels, grain(plane), [&](int64_t begin, int64_t end) {
      for (int64_t index = begin; index < end; ++index) {
        std::fill_n(out + index * plane, plane, bias ? bias[index % channels] : 0);
      }
    });
  }
  const auto pack_all = [&](float* to) {
    for (const Pass& pass : passes) {
      pack_weights(pass, weight.data<float>(), c.filters * c.channels * c.taps(), to);
      to += pass.strip_floats();
    }
  };
  const float* strips = prepared_copy(weight, key_of(c, weight, true), floats, pack_all);
  const Scratch own(strips ? 0 : floats);
  if (!strips) {
    pack_all(own.data());
    strips = own.data();
  }
  for (const Pass& pass : passes) {
    run(pass, {gradient, strips, true, bias, out});
    strips += pass.strip_floats();
  }
}

}  // namespace fatwood::kernels::dense
