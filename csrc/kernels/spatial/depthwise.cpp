#include "csrc/kernels/spatial/depthwise.h"

#include <numeric>

#include "csrc/base/threads.h"
#include "csrc/kernels/products/blocks.h"
#include "csrc/kernels/products/tiles.h"
#include "csrc/kernels/spatial/stencils.h"

namespace fatwood::kernels::depthwise {
namespace {

constexpr int64_t kMostPadding = 256;     // It takes memory.
constexpr int64_t kFloatTerms = 1 << 15;  // After as many places, sums move into doubles.

int64_t register_width() { return panel_width() / 2; }

bool is_line(const Axis& y) { return y.in == 1 && y.is_pointwise(); }

// How many places of a phase hold the input, or are read by the stencil.
int64_t reach(const Axis& axis, int64_t before, int64_t places) {
  const int64_t last_tap = (axis.taps - 1) * axis.dilation + before - axis.padding;
  return std::max(pieces_of(before + axis.in, axis.stride), last_tap / axis.stride + places);
}

Staging staging_for(std::span<const Axis> ys, std::span<const Axis> xs) {
  Staging s{ys[0].in, xs[0].in, ys[0].stride, xs[0].stride, 0, 0, 0, 0};
  for (const Axis& y : ys) {
    s.top = std::max(s.top, y.padding);
  }
  for (const Axis& x : xs) {
    s.left = std::max(s.left, x.padding);
  }
  int64_t rows = 0;
  for (const Axis& y : ys) {
    rows = std::max(rows, reach(y, s.top, is_line(y) ? 1 : round_up(y.out, kBandRows)));
  }
  for (const Axis& x : xs) {
    s.pitch = std::max(s.pitch, round_up(reach(x, s.left, x.out), register_width()));
  }
  s.phase_size = round_up(rows * s.pitch + (kBandRows + 1) * register_width(), 16);
  return s;
}

// The first tap has the weight at `tap`, and the next ones along each axis are some steps on.
Stencil stencil_for(const Staging& s, const Axis& y, const Axis& x, int64_t tap, int64_t step_y,
                    int64_t step_x) {
  const int64_t lanes = register_width();
  const int64_t fetched = kBandRows * lanes * s.stride_y * s.stride_x;
  Stencil stencil = is_line(y) ? Stencil{{}, pieces_of(x.out, lanes), lanes, lanes, fetched, true}
                               : Stencil{{}, y.out, x.out, s.pitch, fetched, false};
  for (int64_t tap_x = 0; tap_x < x.taps; ++tap_x) {
    for (int64_t first = 0; first < y.stride; ++first) {
      for (int64_t tap_y = first, height; tap_y < y.taps; tap_y += height * y.stride) {
        const int64_t left = y.dilation == 1 ? pieces_of(y.taps - tap_y, y.stride) : 1;
        height = left >= 5 ? 5 : left == 4 ? 2 : left;
        stencil.stacks.push_back({s.offset(tap_y * y.dilation + s.top - y.padding,
                                           tap_x * x.dilation + s.left - x.padding),
                                  height, tap + tap_y * step_y + tap_x * step_x,
                                  y.stride * step_y});
      }
    }
  }
  return stencil;
}

// There is a stencil for each phase of the result, which `phases` lays out.
void filter_planes(const Convolution& c, const Staging& staging, std::span<const Stencil> stencils,
                   const Staging& phases, const float* input, const float* weights,
                   const float* bias, float* out) {
  const int64_t planes = c.images * c.groups, taps = c.taps(), lanes = register_width();
  const int64_t in_plane = staging.height * staging.width, out_plane = phases.height * phases.width;
  const int64_t cost = c.out_plane() * (taps + 8) / 4;
  parallel_for(0, planes, grain(cost), [&](int64_t begin, int64_t end) {
    const Scratch staged(staging.size()), results(phases.size());
    std::fill_n(staged.data(), staging.size(), 0.0f);
    for (int64_t plane = begin, channel = begin % c.groups; plane < end; ++plane) {
      stage(staging, input + plane * in_plane, input + planes * in_plane, staged.data());
      const float* const next = input + (plane + 1) * in_plane;
      const float* const filter = weights + channel * taps;
      const float start = bias ? bias[channel] : 0;
      channel = channel + 1 < c.groups ? channel + 1 : 0;
      if (stencils.size() == 1 && (end - plane - 1) * out_plane >= lanes) {
        apply(stencils[0], staged.data(), filter, start, out + plane * out_plane, stencils[0].width,
              next);
        continue;
      }
      float* to = results.data();
      for (const Stencil& stencil : stencils) {
        apply(stencil, staged.data(), filter, start, to, stencil.is_line ? lanes : phases.pitch,
              next);
        to += phases.phase_size;
      }
      unstage(phases, results.data(), out + plane * out_plane, out + end * out_plane);
    }
  });
}

Staging phases_of(int64_t height, int64_t width, int64_t stride_y, int64_t stride_x) {
  const int64_t pitch = round_up(pieces_of(width, stride_x), register_width());
  return {height, width, stride_y, stride_x, 0, 0, pitch, pieces_of(height, stride_y) * pitch};
}

}  // namespace

bool takes(const Convolution& c) {
  const auto fits = [](const Axis& axis) {
    return axis.stride <= 2 && axis.padding <= kMostPadding && axis.dilation <= kMostPadding;
  };
  return c.channels == 1 && c.filters == 1 && is_line(c.axes[0]) && fits(c.axes[1]) &&
         fits(c.axes[2]);
}

void forward(const Convolution& c, const float* input, const Tensor& weight, const float* bias,
             float* out) {
  const Axis &y = c.axes[1], &x = c.axes[2];
  const Staging staging = staging_for({&y, 1}, {&x, 1});
  const Stencil stencil = stencil_for(staging, y, x, 0, x.taps, 1);
  filter_planes(c, staging, {&stencil, 1}, phases_of(y.out, x.out, 1, 1), input,
                weight.data<float>(), bias, out);
}

void backward(const Convolution& c, const float* gradient, const Tensor& weight, const float* bias,
              float* out) {
  const Axis &y = c.axes[1], &x = c.axes[2];
  const Phase ys[] = {{y, 0}, {y, y.stride - 1}}, xs[] = {{x, 0}, {x, x.stride - 1}};
  const Staging staging =
      staging_for(std::array{ys[0].axis, ys[1].axis}, std::array{xs[0].axis, xs[1].axis});
  std::vector<Stencil> stencils;
  for (const Phase& row : std::span(ys, y.stride)) {
    for (const Phase& column : std::span(xs, x.stride)) {
      stencils.push_back(stencil_for(staging, row.axis, column.axis,
                                     row.last_tap * x.taps + column.last_tap,
                                     -row.tap_step * x.taps, -column.tap_step));
    }
  }
  filter_planes(c, staging, stencils, phases_of(y.in, x.in, y.stride, x.stride), gradient,
                weight.data<float>(), bias, out);
}

void weight_gradient(const Convolution& c, const float* input, const float* gradient, float* out) {
  const Axis &y = c.axes[1], &x = c.axes[2];
  const Staging staging = staging_for({&y, 1}, {&x, 1});
  const Stencil stencil = stencil_for(staging, y, x, 0, x.taps, 1);
  const int64_t planes = c.images * c.groups, in_plane = c.in_plane(), places = c.out_plane();
  const int64_t taps = c.taps(), lanes = register_width(), batch = pieces_of(kFloatTerms, places);
  parallel_for(
      0, c.groups, grain(c.images * places * (taps + 8) / 4), [&](int64_t begin, int64_t end) {
        const Scratch staged(staging.size()), sums(taps * lanes);
        std::fill_n(staged.data(), staging.size(), 0.0f);
        std::vector<double> totals(taps);
        for (int64_t channel = begin; channel < end; ++channel) {
          std::ranges::fill(totals, 0);
          for (int64_t first = 0; first < c.images; first += batch) {
            std::fill_n(sums.data(), taps * lanes, 0.0f);
            for (int64_t image = first; image < std::min(first + batch, c.images); ++image) {
              const int64_t plane = image * c.groups + channel;
              const int64_t next = image + 1 < c.images ? plane + c.groups : channel + 1;
              stage(staging, input + plane * in_plane, input + planes * in_plane, staged.data());
              correlate(stencil, staged.data(), gradient + plane * places, places,
                        gradient + planes * places, sums.data(), input + next * in_plane);
            }
            for (int64_t tap = 0; tap < taps; ++tap) {
              totals[tap] +=
                  std::reduce(sums.data() + tap * lanes, sums.data() + (tap + 1) * lanes);
            }
          }
          std::ranges::copy(totals, out + channel * taps);
        }
      });
}

}  // namespace fatwood::kernels::depthwise
