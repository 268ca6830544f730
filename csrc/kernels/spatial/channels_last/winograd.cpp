// Winograd's method for filters of 3 by 3. It takes 4 or 2.25 multiplications for each output in
// place of 9, as one matrix product for each point of a tile. transforms.h explains those.
#include <optional>

#include "csrc/kernels/products/blocks.h"
#include "csrc/kernels/products/panels.h"
#include "csrc/kernels/rows.h"
#include "csrc/kernels/spatial/channels_last/methods.h"
#include "csrc/kernels/spatial/channels_last/transforms.h"
#include "csrc/kernels/unchanging.h"

namespace fatwood::kernels::channels_last {
namespace {

constexpr int64_t kLine = 16;  // Floats in a cache line.

// Going back from the points magnifies the rounding of their sums, so those run in short blocks.
constexpr int64_t kSumDepth = 64;

// With fewer tiles, reading the weights takes as long as with this many.
constexpr int64_t kFewestTiles = 14;

// The side of the tiles that cost least, or 0 if patches do. The batch has no say, so an image
// gives the same result in any.
int64_t side_for(int64_t height, int64_t width) {
  const auto cost = [=](int64_t side) {
    const int64_t tiles = pieces_of(height, side) * pieces_of(width, side);
    return std::max(tiles, kFewestTiles) * (side + 2) * (side + 2);
  };
  const int64_t side = cost(4) < cost(2) ? 4 : 2;
  return cost(side) < 7 * height * width ? side : 0;
}

// One matrix for each point. They lie an odd number of lines apart, to spread over a cache's sets.
class Points {
 public:
  Points(int64_t side, int64_t rows, int64_t columns)
      : count_((side + 2) * (side + 2)),
        columns_(columns),
        stride_(stride_for(rows * columns)),
        memory_(count_ * stride_) {}

  static int64_t stride_for(int64_t floats) { return round_up(floats, kLine) | kLine; }

  int64_t count() const { return count_; }
  float* matrix(int64_t point) const { return memory_.data() + point * stride_; }

  std::array<float*, kMostPoints> row(int64_t index) const {
    std::array<float*, kMostPoints> places;
    for (int64_t point = 0; point < count_; ++point) {
      places[point] = matrix(point) + index * columns_;
    }
    return places;
  }

 private:
  int64_t count_, columns_, stride_;
  Scratch memory_;
};

struct Images {
  float* data;
  int64_t height, width, channels;
  int64_t top = 0, left = 0;  // The padding.
};

// Tiles are numbered through all the images of the output.
class Tiles {
 public:
  Tiles(int64_t images, const Images& out, int64_t side)
      : side(side),
        across_(pieces_of(out.width, side)),
        down_(pieces_of(out.height, side)),
        count(images * across_ * down_) {}

  // Takes some tiles' inputs, or the gradients of their outputs, to rows of `points`.
  void read(Transform kind, const Images& images, int64_t first, int64_t tiles,
            const Points& points) const {
    parallel_for(0, tiles, grain(points.count() * images.channels),
                 [&](int64_t begin, int64_t end) {
                   const Scratch zeros(images.channels);
                   std::fill_n(zeros.data(), images.channels, 0.0f);
                   for (int64_t row = begin; row < end; ++row) {
                     const int64_t span = kind == Transform::kInputs ? side + 2 : side;
                     transform(kind, side, pixels(images, first + row, span, zeros.data()).data(),
                               points.row(row).data(), images.channels);
                   }
                 });
  }

  void write(const Points& points, const Images& images, int64_t first, int64_t tiles,
             const Operands<float>& o) const {
    const int64_t channels = images.channels;
    parallel_for(0, tiles, grain(points.count() * channels), [&](int64_t begin, int64_t end) {
      const Scratch unused(channels);
      for (int64_t row = begin; row < end; ++row) {
        const int64_t tile = first + row;
        const auto places = pixels(images, tile, side, unused.data());
        transform(Transform::kOutputs, side, points.row(row).data(), places.data(), channels,
                  o.bias);
        hand_over(o.epilogue, places[0],
                  std::min(side, images.height - tile / across_ % down_ * side),
                  std::min(side, images.width - tile % across_ * side) * channels,
                  images.width * channels);
      }
    });
  }

  const int64_t side;

 private:
  std::array<float*, kMostPoints> pixels(const Images& images, int64_t tile, int64_t span,
                                         float* outside) const {
    const int64_t image = tile / across_ / down_, top = tile / across_ % down_ * side - images.top;
    const int64_t left = tile % across_ * side - images.left;
    std::array<float*, kMostPoints> places;
    for (int64_t y = top, index = 0; y < top + span; ++y) {
      for (int64_t x = left; x < left + span; ++x) {
        const bool is_inside = y >= 0 && y < images.height && x >= 0 && x < images.width;
        places[index++] =
            is_inside
                ? images.data + ((image * images.height + y) * images.width + x) * images.channels
                : outside;
      }
    }
    return places;
  }

  const int64_t across_, down_;

 public:
  const int64_t count;
};

// For each point, a packed matrix with a row for each of `k` channels that are read, and a column
// for each of `n` that are written. The way back has the taps reversed.
void transform_weights(const float* weights, bool is_backward, int64_t side, int64_t k, int64_t n,
                       int64_t stride, float* to) {
  const int64_t panel = panel_width(), size = k * panel, pitch = size + kLine;
  const int64_t row_stride = is_backward ? 9 * n : 9, column_stride = is_backward ? 9 : 9 * k;
  parallel_for(0, pieces_of(n, panel), grain(9 * size), [&](int64_t begin, int64_t end) {
    const Scratch staged(9 * pitch);
    for (int64_t index = begin; index < end; ++index) {
      const int64_t columns = std::min(panel, n - index * panel);
      std::fill_n(staged.data(), columns < panel ? 9 * pitch : 0, 0.0f);
      for (int64_t row = 0; row < k; ++row) {
        for (int64_t column = 0; column < columns; ++column) {
          const float* const taps =
              weights + row * row_stride + (index * panel + column) * column_stride;
          for (int64_t tap = 0; tap < 9; ++tap) {
            staged.data()[tap * pitch + row * panel + column] = taps[tap];
          }
        }
      }
      const float* taps[9];
      float* points[kMostPoints];
      for (int64_t tap = 0; tap < 9; ++tap) {
        taps[tap] = staged.data() + (is_backward ? 8 - tap : tap) * pitch;
      }
      for (int64_t point = 0; point < (side + 2) * (side + 2); ++point) {
        points[point] = to + point * stride + index * size;
      }
      transform(Transform::kWeights, side, taps, points, size);
    }
  });
}

// The panels are read in the order of their memory, and each block fetches the next.
void multiply_point(const float* a, const float* panels, float* out, int64_t m, int64_t n,
                    int64_t k, bool has_large_tiles) {
  const int64_t panel = panel_width(),
                columns = even_step(n, std::max<int64_t>(16384 / k, 1), panel);
  const int64_t depth = even_step(k, kSumDepth),
                strips = std::min<int64_t>(pieces_of(m, kStripRows), 4);
  for (int64_t j = 0; j < n; j += columns) {
    const int64_t count = std::min(columns, n - j), width = round_up(count, panel);
    for (int64_t first = 0; first < k; first += depth) {
      Block block{{a + first, k, 1},
                  panels + j * k + first * panel,
                  k,
                  {first > 0 ? out + j : nullptr, n, 1},
                  out + j,
                  n,
                  m,
                  count,
                  std::min(depth, k - first)};
      block.ahead = {reinterpret_cast<uintptr_t>(panels + (j + width) * k + first * width),
                     static_cast<uintptr_t>(pieces_of(panel * sizeof(float), strips)),
                     strips * kStripRows};
      block.has_short_runs = has_large_tiles;
      multiply_block(block);
    }
  }
}

// False unless its tensors are moderate. The transforms mix a tile's pixels, so an infinity or a
// NaN would reach outputs that do not see it, and a huge number could overflow.
bool convolve(int64_t images, const Images& in, const Images& out, const Operands<float>& o,
              bool is_backward, int64_t side) {
  const int64_t k = in.channels, n = out.channels, points = (side + 2) * (side + 2);
  if (!is_moderate(in.data, images * in.height * in.width * k)) {
    return false;
  }
  const int64_t stride = Points::stride_for(k * round_up(n, panel_width()));
  const auto prepare = [&](float* to) {
    transform_weights(o.weight.data<float>(), is_backward, side, k, n, stride, to);
    to[points * stride] = is_moderate(o.weight.data<float>(), 9 * k * n);
  };
  const float* panels =
      prepared_copy(o.weight, {kWinogradPanels, is_backward, o.weight.offset(), side, k, n},
                    points * stride + 1, prepare);
  std::optional<Scratch> own;
  if (!panels) {
    prepare(own.emplace(points * stride + 1).data());
    panels = own->data();
  }
  if (panels[points * stride] == 0) {
    return false;
  }

  // A block's points stay in the L2 cache if the weights are few. With few blocks, threads share
  // the points of one.
  const Tiles tiles(images, out, side);
  const int64_t wanted = k * n <= 64 * 64 ? 18 : 48;
  const bool is_few = tiles.count < 2 * thread_count() * wanted;
  const int64_t step = is_few ? tiles.count : even_step(tiles.count, wanted, kStripRows);
  share(pieces_of(tiles.count, step), [&](int64_t block) {
    const int64_t first = block * step, count = std::min(step, tiles.count - first);
    const Points inputs(side, count, k), sums(side, count, n);
    tiles.read(Transform::kInputs, in, first, count, inputs);
    share(points, [&](int64_t point) {
      multiply_point(inputs.matrix(point), panels + point * stride, sums.matrix(point), count, n, k,
                     side == 4);
    });
    tiles.write(sums, out, first, count, o);
  });
  return true;
}

Images input_side(const Convolution& c, const float* data) {
  return {const_cast<float*>(data), c.axes[1].in, c.axes[2].in, c.channels};
}

Images output_side(const Convolution& c, const float* data) {
  return {const_cast<float*>(data), c.axes[1].out, c.axes[2].out, c.filters};
}

Images padded(Images images, int64_t top, int64_t left) {
  return images.top = top, images.left = left, images;
}

int64_t side_for(const Convolution& c) { return side_for(c.axes[1].out, c.axes[2].out); }

void forward(const Convolution& c, const Operands<float>& o) {
  const Images in = padded(input_side(c, o.given), c.axes[1].padding, c.axes[2].padding);
  if (!convolve(c.images, in, output_side(c, o.out), o, false, side_for(c))) {
    by_patches<float>().forward(c, o);
  }
}

// With the larger tiles, this gradient would have up to six times the error that torch's has.
void backward(const Convolution& c, const Operands<float>& o) {
  const Images in = padded(output_side(c, o.given), 2 - c.axes[1].padding, 2 - c.axes[2].padding);
  if (!convolve(c.images, in, input_side(c, o.out), o, true, 2)) {
    by_patches<float>().backward(c, o);
  }
}

void weight_gradient(const Convolution& c, const float* input, const float* gradient, float* out) {
  if (!is_moderate(input, c.images * c.in_plane() * c.channels) ||
      !is_moderate(gradient, c.images * c.out_plane() * c.filters)) {
    return by_patches<float>().weight_gradient(c, input, gradient, out);
  }
  const Images in = padded(input_side(c, input), c.axes[1].padding, c.axes[2].padding);
  const Images given = output_side(c, gradient);
  const Tiles tiles(c.images, given, side_for(c));
  const int64_t step = even_step(tiles.count, kBlockDepth / 2), channels = c.channels;
  const Points sums(tiles.side, c.filters, channels);
  for (int64_t first = 0; first < tiles.count; first += step) {
    const int64_t count = std::min(step, tiles.count - first);
    const Points inputs(tiles.side, count, channels), slopes(tiles.side, count, c.filters);
    tiles.read(Transform::kInputs, in, first, count, inputs);
    tiles.read(Transform::kOutputSlopes, given, first, count, slopes);
    share(sums.count(), [&](int64_t point) {
      Product product{{slopes.matrix(point), 1, c.filters},
                      {inputs.matrix(point), channels, 1},
                      nullptr,
                      sums.matrix(point),
                      channels,
                      c.filters,
                      channels,
                      count};
      product.adds = first > 0;
      multiply(product);
    });
  }
  parallel_for(0, c.filters, grain(sums.count() * channels), [&](int64_t begin, int64_t end) {
    const int64_t pitch = Points::stride_for(channels);
    const Scratch staged(9 * pitch);
    float* taps[9];
    for (int64_t tap = 0; tap < 9; ++tap) {
      taps[tap] = staged.data() + tap * pitch;
    }
    for (int64_t filter = begin; filter < end; ++filter) {
      transform(Transform::kWeightSlopes, tiles.side, sums.row(filter).data(), taps, channels);
      for (int64_t channel = 0; channel < channels; ++channel) {
        for (int64_t tap = 0; tap < 9; ++tap) {
          out[(filter * channels + channel) * 9 + tap] = taps[tap][channel];
        }
      }
    }
  });
}

}  // namespace

bool suits_winograd(const Convolution& c) {
  const auto suits = [](const Axis& axis) {
    return axis.taps == 3 && axis.stride == 1 && axis.dilation == 1;
  };
  return c.groups == 1 && std::min(c.channels, c.filters) >= 2 * kFewestChannels &&
         c.axes[0].in == 1 && c.axes[0].is_pointwise() && suits(c.axes[1]) && suits(c.axes[2]) &&
         side_for(c) > 0;
}

Method<float> by_winograd() { return {forward, backward, weight_gradient}; }

}  // namespace fatwood::kernels::channels_last
