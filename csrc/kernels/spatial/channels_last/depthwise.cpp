// Convolutions that give each channel one filter of its own. A register holds several channels.
#include <optional>

#include "csrc/kernels/products/blocks.h"
#include "csrc/kernels/rows.h"
#include "csrc/kernels/spatial/channels_last/combs.h"
#include "csrc/kernels/spatial/channels_last/methods.h"
#include "csrc/kernels/unchanging.h"

namespace fatwood::kernels::channels_last {
namespace {

constexpr int64_t kMostTaps = 64;       // Along one axis.
constexpr int64_t kBandChannels = 256;  // Rows are cut into bands, for the cache and for threads.
constexpr int64_t kFloatPixels = 2048;  // After as many, the sums of a gradient move into doubles.

// One axis of a forward pass, or of one phase of a backward pass.
struct Sweep {
  Axis axis;
  int64_t first_tap = 0, tap_step = 1;
};

std::vector<Sweep> sweeps_of(const Axis& axis, bool is_backward) {
  if (!is_backward) {
    return {{axis}};
  }
  std::vector<Sweep> sweeps;
  for (int64_t remainder = 0; remainder < std::min(axis.stride, axis.in); ++remainder) {
    const Phase phase(axis, remainder);
    sweeps.push_back({phase.axis, phase.last_tap, -phase.tap_step});
  }
  return sweeps;
}

// The combs of one row of the weights, for each group of pixels along a row of the output.
struct Group {
  int64_t x, count;
  SmallVector<Comb, 2> combs;
};

std::vector<Group> groups_of(const std::vector<Sweep>& sweeps, int64_t channels) {
  std::vector<Group> groups;
  for (size_t phase = 0; phase < sweeps.size(); ++phase) {
    const auto& [x, first_tap, tap_step] = sweeps[phase];
    for (int64_t first = 0; first < x.out; first += kCombPixels) {
      Group& group = groups.emplace_back(Group{
          first * std::ssize(sweeps) + int64_t(phase), std::min(kCombPixels, x.out - first), {}});
      for (int32_t tap = 0, taps; tap < x.taps; tap += taps) {
        const int64_t left = x.dilation == 1 && x.stride <= 2 ? x.taps - tap : 1;
        taps = left >= 5 ? 5 : left >= 3 ? 3 : x.stride == 1 ? left : 1;
        const int32_t stride = taps == 1 ? 1 : x.stride;
        const int64_t start = first * x.stride + tap * x.dilation - x.padding;
        const int64_t step = taps == 1 ? x.stride : 1;
        uint32_t columns = 0;
        for (int64_t column = 0; column < (group.count - 1) * stride + taps; ++column) {
          const int64_t place = start + column * step;
          columns |= uint32_t{place >= 0 && place < x.in} << column;
        }
        group.combs.push_back({taps, stride, columns, start * channels, step * channels,
                               (first_tap + tap * tap_step) * channels, tap_step * channels});
      }
    }
  }
  return groups;
}

// The output's rows, numbered through all images, each in some bands of channels.
class Rows {
 public:
  Rows(const Convolution& c, bool is_backward)
      : height(is_backward ? c.axes[1].in : c.axes[1].out),
        width(is_backward ? c.axes[2].in : c.axes[2].out),
        bands(pieces_of(c.groups, kBandChannels)),
        channels_(c.groups),
        row_of_taps_(c.axes[2].taps * c.groups),
        ys_(sweeps_of(c.axes[1], is_backward)),
        xs_(sweeps_of(c.axes[2], is_backward)),
        groups_(groups_of(xs_, c.groups)) {}

  int64_t start_of(int64_t band) const {
    return band == bands ? channels_ : channels_ * band / bands / kFewestChannels * kFewestChannels;
  }

  // Calls `visit(pixels, place)` for each group of pixels. The place is that of its first output.
  template <typename T, typename Visit>
  void for_groups(const T* input, int64_t row, int64_t band, Visit visit) const {
    const int64_t phases = ys_.size(), first = start_of(band), out_y = row % height / phases;
    const auto& [y, first_tap, tap_step] = ys_[row % height % phases];
    const int64_t line = xs_[0].axis.in * channels_, top = row / height * y.in;
    const int64_t channels = start_of(band + 1) - first;
    SmallVector<Comb, 16> combs;
    for (const Group& group : groups_) {
      combs.clear();
      for (int64_t tap = 0; tap < y.taps; ++tap) {
        const int64_t in_y = out_y * y.stride + tap * y.dilation - y.padding;
        for (size_t i = 0; in_y >= 0 && in_y < y.in && i < group.combs.size(); ++i) {
          combs.push_back(group.combs[i]);
          combs.back().from += (top + in_y) * line;
          combs.back().tap += (first_tap + tap * tap_step) * row_of_taps_;
        }
      }
      visit(Pixels<T>{combs, input + first, group.count, std::ssize(xs_) * channels_, channels},
            (row * width + group.x) * channels_ + first);
    }
  }

  const int64_t height, width, bands;

 private:
  int64_t channels_, row_of_taps_;
  std::vector<Sweep> ys_, xs_;
  std::vector<Group> groups_;
};

template <typename T, bool kIsBackward>
void convolve(const Convolution& c, const Operands<T>& o) {
  const int64_t taps = c.taps(), channels = c.groups;
  const auto prepare = [&](float* to) {
    const T* const from = o.weight.template data<T>();
    for (int64_t tap = 0; tap < taps; ++tap) {
      for (int64_t channel = 0; channel < channels; ++channel) {
        to[tap * channels + channel] = from[channel * taps + tap];
      }
    }
  };
  const float* weights = prepared_copy(o.weight, {kTapRows, o.weight.offset(), taps, channels},
                                       taps * channels, prepare);
  std::optional<Scratch> own;
  if (!weights) {
    prepare(own.emplace(taps * channels).data());
    weights = own->data();
  }
  const Rows rows(c, kIsBackward);
  const int64_t count = c.images * rows.height * rows.bands;
  const int64_t cost = rows.width * channels / rows.bands * (taps + 8) / 4;
  share(count, grain(cost), [&](int64_t task) {
    const int64_t line = task / rows.bands / rows.height * rows.height + task % rows.height;
    const int64_t band = task / rows.height % rows.bands, first = rows.start_of(band);
    rows.for_groups(o.given, line, band, [&](const Pixels<T>& pixels, int64_t place) {
      filter(pixels, weights + first, o.bias ? o.bias + first : nullptr, o.out + place);
    });
    hand_over(o.epilogue, o.out + line * rows.width * channels + first, rows.width,
              rows.start_of(band + 1) - first, channels);
  });
}

template <typename T>
void weight_gradient(const Convolution& c, const T* input, const T* gradient, float* out) {
  const Rows rows(c, false);
  const int64_t taps = c.taps(), channels = c.groups, size = round_up(taps * channels, 16);
  const int64_t count = c.images * rows.height;
  const int64_t step =
      even_step(count, std::clamp<int64_t>(kFloatPixels / rows.width, 1, pieces_of(count, 4)));
  const int64_t parts = pieces_of(count, step);
  const Scratch memory(parts * size);
  float* const sums = memory.data();
  std::fill_n(sums, parts * size, 0.0f);
  share(parts * rows.bands, grain(step * rows.width * channels / rows.bands * taps / 4),
        [&](int64_t task) {
          const int64_t part = task / rows.bands, band = task % rows.bands;
          float* const own = sums + part * size + rows.start_of(band);
          for (int64_t row = part * step; row < std::min((part + 1) * step, count); ++row) {
            rows.for_groups(input, row, band, [&](const Pixels<T>& pixels, int64_t place) {
              correlate(pixels, gradient + place, own);
            });
          }
        });
  parallel_for(0, channels, grain(parts * taps), [&](int64_t begin, int64_t end) {
    for (int64_t channel = begin; channel < end; ++channel) {
      for (int64_t tap = 0; tap < taps; ++tap) {
        double total = 0;
        for (int64_t part = 0; part < parts; ++part) {
          total += sums[part * size + tap * channels + channel];
        }
        out[channel * taps + tap] = total;
      }
    }
  });
}

}  // namespace

bool is_depthwise(const Convolution& c) {
  return c.channels == 1 && c.filters == 1 && c.groups >= kFewestChannels && c.axes[0].in == 1 &&
         c.axes[0].is_pointwise() && std::max(c.axes[1].taps, c.axes[2].taps) <= kMostTaps;
}

template <typename T>
Method<T> by_combs() {
  return {convolve<T, false>, convolve<T, true>, weight_gradient<T>};
}

template Method<float> by_combs();
template Method<BFloat16> by_combs();

}  // namespace fatwood::kernels::channels_last
