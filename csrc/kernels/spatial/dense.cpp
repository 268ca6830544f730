// The filters are the rows of a product, and the patches are packed straight into its panels.
#include "csrc/kernels/spatial/dense.h"

#include "csrc/base/threads.h"
#include "csrc/kernels/products/blocks.h"
#include "csrc/kernels/products/tiles.h"
#include "csrc/kernels/spatial/patches.h"
#include "csrc/kernels/unchanging.h"

namespace fatwood::kernels::dense {
namespace {

constexpr int64_t kBlockFloats = kBlockDepth * kBlockColumns;
constexpr int64_t kPlacedRows = 8 * kStripRows;  // They are still in the cache as they are placed.

// A forward pass, or one phase of a backward pass.
struct Pass : Convolution {
  // Where the weight of a filter, channel and tap lies within a group's.
  int64_t filter_stride, channel_stride;
  std::vector<int64_t> tap_offsets;

  // Where a place lies within a plane of the result.
  int64_t result_plane, offset;
  std::array<int64_t, 3> strides;

  int64_t block_channels() const {
    return even_step(channels, std::max<int64_t>(1, (kBlockDepth + 32) / taps()));
  }

  int64_t strip_rows() const { return round_up(filters, kStripRows); }
  int64_t strip_floats() const { return groups * strip_rows() * channels * taps(); }
};

// For each group and each block of channels, the strips of all filters.
void pack_weights(const Pass& pass, const float* weights, int64_t group_stride, float* packed) {
  const int64_t taps = pass.taps(), step = pass.block_channels(), rows = pass.strip_rows();
  const int64_t blocks = pieces_of(pass.channels, step), row_stride = pass.filter_stride;
  parallel_for(0, pass.groups * blocks, grain(rows * step * taps), [&](int64_t begin, int64_t end) {
    for (int64_t task = begin; task < end; ++task) {
      const int64_t group = task / blocks, first = task % blocks * step;
      const int64_t count = std::min(step, pass.channels - first);
      float* const block = packed + (group * pass.channels + first) * taps * rows;
      // The weights are read in the order in which they lie, in a few streams.
      const int64_t span = pass.channel_stride > row_stride ? 8 : count;
      for (int64_t start = 0; start < count; start += span) {
        for (int64_t row = 0; row < rows; row += kStripRows) {
          const int64_t height = std::min(kStripRows, pass.filters - row);
          float* to = block + (row * count + start * kStripRows) * taps;
          for (int64_t channel = start; channel < std::min(start + span, count); ++channel) {
            const float* const from = weights + group * group_stride + row * row_stride +
                                      (first + channel) * pass.channel_stride;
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

// Copies some columns of some filters to their places. `out` is the first one's plane in image 0.
void place(const Pass& pass, Matrix sums, int64_t rows, int64_t first, int64_t count, float* out) {
  const int64_t places = pass.out_plane(), height = pass.axes[1].out, width = pass.axes[2].out;
  const int64_t line = places == pass.result_plane ? places : width;
  const int64_t step = places == pass.result_plane ? 1 : pass.strides[2];
  for (int64_t done = 0, length; done < count; done += length) {
    const int64_t image = (first + done) / places, at = (first + done) % places;
    length = std::min(count - done, line - at % line);
    float* to = out + image * pass.groups * pass.filters * pass.result_plane + pass.offset +
                at / width / height * pass.strides[0] + at / width % height * pass.strides[1] +
                at % width * pass.strides[2];
    for (int64_t row = 0; row < rows; ++row, to += pass.result_plane) {
      const float* const from = sums.from(row, done).data;
      if (step == 1) {
        std::copy_n(from, length, to);
      } else {
        for (int64_t j = 0; j < length; ++j) {
          to[j * step] = from[j];
        }
      }
    }
  }
}

// With no `strips`, it reads the weights where they are, as a row-major matrix.
void run(const Pass& pass, const float* input, const float* weights, const float* strips,
         const float* bias, float* out) {
  const int64_t panel = panel_width(), places = pass.out_plane(), taps = pass.taps();
  const int64_t whole_depth = pass.channels * taps;
  const int64_t step = pass.block_channels(), depth = step * taps;
  const int64_t most_panels = std::max<int64_t>(
      1, std::clamp<int64_t>(kBlockFloats / depth, 1, 2 * kBlockColumns) / panel + (depth < 512));

  // Small planes would leave much of a panel empty, so their images share one sheet of columns.
  const bool joins =
      pass.images > 1 && (round_up(places, panel) - places) * whole_depth > 6 * places;
  const bool is_direct = !joins && places == pass.result_plane;
  const int64_t sheets = joins ? 1 : pass.images, columns = joins ? pass.images * places : places;
  const int64_t sheet_panels = pieces_of(columns, panel),
                panels = pass.groups * sheets * sheet_panels;

  // Threads that share columns each pack them, and those that share filters each read them.
  const int64_t cost = panel * whole_depth * (pass.filters + 16) / 8;
  const int64_t all_strips = pieces_of(pass.filters, kStripRows);
  const int64_t threads = std::clamp<int64_t>(panels * std::min<int64_t>(cost, 1 << 24) >> 15, 1,
                                              in_parallel_region() ? 1 : thread_count());
  int64_t column_parts = threads;
  while (column_parts > 1 &&
         (threads % column_parts ||
          (panels < 8 * column_parts && all_strips >= 8 * (threads / column_parts)))) {
    --column_parts;
  }
  const int64_t row_parts = threads / column_parts;

  const auto work = [&](int64_t part) {
    const int64_t row_part = part % row_parts, column_part = part / row_parts;
    const int64_t top = all_strips * row_part / row_parts * kStripRows;
    const int64_t rows =
        std::min(all_strips * (row_part + 1) / row_parts * kStripRows, pass.filters) - top;
    const int64_t end = panels * (column_part + 1) / column_parts, pitch = most_panels * panel;
    const Scratch packed(depth * pitch);
    const Scratch sums(is_direct ? 0 : pitch * (step < pass.channels ? rows : kPlacedRows));
    Patches patches(pass, input);
    for (int64_t at = panels * column_part / column_parts; rows > 0 && at < end;) {
      const int64_t sheet = at / sheet_panels % sheets, group = at / sheet_panels / sheets;
      const int64_t first = at % sheet_panels * panel;
      const int64_t taken =
          even_step(std::min(end - at, sheet_panels - at % sheet_panels), most_panels);
      const int64_t count = std::min(taken * panel, columns - first);
      at += taken;
      patches.select(sheet * columns + first, count, panel, depth * panel);
      for (int64_t channel = 0; channel < pass.channels; channel += step) {
        const int64_t k = std::min(step, pass.channels - channel) * taps;
        patches.write(group * pass.channels + channel, k / taps, packed.data());
        const bool places_now = !is_direct && channel + step >= pass.channels;
        const int64_t height = places_now ? kPlacedRows : rows;
        for (int64_t row = top; row < top + rows; row += height) {
          const int64_t filter = group * pass.filters + row;
          Block block{{weights + filter * whole_depth + channel * taps, whole_depth, 1},
                      packed.data(),
                      depth,
                      {bias ? bias + filter : nullptr, 1, 0},
                      is_direct
                          ? out + (sheet * pass.groups * pass.filters + filter) * places + first
                          : sums.data() + (step < pass.channels ? (row - top) * pitch : 0),
                      is_direct ? places : pitch,
                      std::min(height, top + rows - row),
                      count,
                      k};
          block.start = channel > 0 ? block.so_far() : block.start;
          if (strips) {
            block.a.data =
                strips + (group * pass.channels + channel) * taps * pass.strip_rows() + row * k;
            block.has_strips = true;
            block.ahead = {reinterpret_cast<uintptr_t>(block.a.data + kStripRows * k),
                           static_cast<uintptr_t>(kStripRows * sizeof(float) /
                                                  std::max<int64_t>(count / panel, 1)),
                           block.m};
          }
          multiply_block(block);
          if (places_now) {
            place(pass, block.so_far(), block.m, sheet * columns + first, count,
                  out + filter * pass.result_plane);
          }
        }
      }
    }
  };
  parallel_for(0, threads, 1, [&](int64_t begin, int64_t end) {
    for (int64_t part = begin; part < end; ++part) {
      work(part);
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
  run(pass, input, weight.data<float>(), strips, bias, out);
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
    run(pass, gradient, weight.data<float>(), strips, bias, out);
    strips += pass.strip_floats();
  }
}

}  // namespace fatwood::kernels::dense
