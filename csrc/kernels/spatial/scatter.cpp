#include "csrc/kernels/spatial/scatter.h"

#include "csrc/base/threads.h"
#include "csrc/kernels/products/gemm.h"

namespace fatwood::kernels {
namespace {

// The place in a plane of the input that this place of the output meets, or -1 in the padding.
int64_t met_place(const Convolution& c, int64_t place, int64_t tap) {
  int64_t met = 0, stride = 1;
  for (auto axis = c.axes.rbegin(); axis != c.axes.rend(); ++axis) {
    const int64_t own =
        place % axis->out * axis->stride + tap % axis->taps * axis->dilation - axis->padding;
    if (own < 0 || own >= axis->in) {
      return -1;
    }
    met += own * stride;
    stride *= axis->in, place /= axis->out, tap /= axis->taps;
  }
  return met;
}

}  // namespace

void scatter_back(const Convolution& c, const float* given, const float* weights, const float* bias,
                  float* out) {
  const int64_t places = c.out_plane(), plane = c.in_plane(), taps = c.taps();
  parallel_for(0, c.images * c.groups, 1, [&](int64_t begin, int64_t end) {
    const Tensor scratch = empty({places, c.channels});
    float* const terms = scratch.mutable_data<float>();
    for (int64_t part = begin; part < end; ++part) {
      const int64_t first = part % c.groups * c.channels;
      float* const planes = out + part * c.channels * plane;
      for (int64_t channel = 0; channel < c.channels; ++channel) {
        std::fill_n(planes + channel * plane, plane, bias ? bias[first + channel] : 0);
      }
      for (int64_t tap = 0; tap < taps; ++tap) {
        multiply({{given + part * c.filters * places, 1, places},
                  {weights + first * c.filters * taps + tap, c.channels * taps, taps},
                  nullptr,
                  terms,
                  c.channels,
                  places,
                  c.channels,
                  c.filters});
        for (int64_t place = 0; place < places; ++place) {
          const int64_t met = met_place(c, place, tap);
          for (int64_t channel = 0; met >= 0 && channel < c.channels; ++channel) {
            planes[channel * plane + met] += terms[place * c.channels + channel];
          }
        }
      }
    }
  });
}

}  // namespace fatwood::kernels
