#include "csrc/kernels/spatial/channels_last/combs.h"

#include <algorithm>

// clang-format off
#include "csrc/kernels/vectors.h"
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "csrc/kernels/spatial/channels_last/combs.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace fatwood::kernels::channels_last::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;
constexpr hn::ScalableTag<float> d;
using Vector = hn::Vec<decltype(d)>;
constexpr int64_t kWidth = hn::MaxLanes(d);

constexpr hn::RebindToUnsigned<decltype(d)> words;
constexpr hn::Rebind<uint16_t, decltype(d)> halves;

template <typename T>
HWY_INLINE Vector load(const T* from) {
  if constexpr (std::is_same_v<T, float>) {
    return hn::LoadU(d, from);
  } else {
    return hn::BitCast(d, hn::ShiftLeft<16>(hn::PromoteTo(words, hn::LoadU(halves, &from->bits))));
  }
}

// To the nearest, and ties to even. A NaN from arithmetic is quiet, so its upper half is one too.
template <typename T>
HWY_INLINE void store(Vector values, T* to) {
  if constexpr (std::is_same_v<T, float>) {
    hn::StoreU(values, d, to);
  } else {
    const auto bits = hn::BitCast(words, values);
    const auto half = hn::Set(words, 0x7fff) + (hn::ShiftRight<16>(bits) & hn::Set(words, 1));
    const auto kept = hn::IfThenElse(hn::RebindMask(words, hn::IsNaN(values)), bits, bits + half);
    hn::StoreU(hn::TruncateTo(halves, hn::ShiftRight<16>(kept)), halves, &to->bits);
  }
}

// For a gradient, it adds the products of inputs and pixels to the taps. Otherwise it adds those of
// inputs and taps to the pixels.
template <int kTaps, int kStride, bool kIsGradient, typename T>
HWY_INLINE void meet(const Comb& comb, const T* input, int64_t live, Vector* pixels, Vector* taps) {
  const uint32_t columns = comb.columns;
  const int64_t step = comb.from_step;
  int64_t from = comb.from;
#pragma GCC unroll 32
  for (int column = 0; column < (kCombPixels - 1) * kStride + kTaps; ++column, from += step) {
    if (HWY_LIKELY(columns >> column & 1)) {
      const Vector values = load(input + from);
#pragma GCC unroll 8
      for (int tap = 0; tap < kTaps; ++tap) {
        const int pixel = (column - tap) / kStride;
        if (column < tap || (column - tap) % kStride != 0 || pixel >= kCombPixels) {
          continue;
        }
        if (!kIsGradient) {
          pixels[pixel] = hn::MulAdd(taps[tap], values, pixels[pixel]);
        } else if (pixel < live) {
          taps[tap] = hn::MulAdd(pixels[pixel], values, taps[tap]);
        }
      }
    }
  }
}

template <int kTaps, int kStride, typename T>
HWY_INLINE void add_comb(const Comb& comb, const T* input, const float* weights, Vector* sums) {
  Vector taps[kTaps];
  for (int tap = 0; tap < kTaps; ++tap) {
    taps[tap] = hn::LoadU(d, weights + comb.tap + tap * comb.tap_step);
  }
  meet<kTaps, kStride, false>(comb, input, kCombPixels, sums, taps);
}

template <int kTaps, int kStride, typename T>
HWY_INLINE void correlate_comb(const Comb& comb, const T* input, int64_t live, Vector* slopes,
                               hn::Mask<decltype(d)> repeated, float* sums) {
  Vector taps[kTaps];
  for (Vector& total : taps) {
    total = hn::Zero(d);
  }
  meet<kTaps, kStride, true>(comb, input, live, slopes, taps);
  for (int tap = 0; tap < kTaps; ++tap) {
    float* const place = sums + comb.tap + tap * comb.tap_step;
    hn::StoreU(hn::LoadU(d, place) + hn::IfThenZeroElse(repeated, taps[tap]), d, place);
  }
}

#define FATWOOD_FOR_COMB(function, comb, ...)                                                   \
  (comb.stride == 2                                                                             \
       ? comb.taps == 3 ? function<3, 2>(comb, __VA_ARGS__) : function<5, 2>(comb, __VA_ARGS__) \
   : comb.taps == 3 ? function<3, 1>(comb, __VA_ARGS__)                                         \
   : comb.taps == 5 ? function<5, 1>(comb, __VA_ARGS__)                                         \
   : comb.taps == 2 ? function<2, 1>(comb, __VA_ARGS__)                                         \
                    : function<1, 1>(comb, __VA_ARGS__))

template <bool kIsFull, typename T>
HWY_NOINLINE void correlate_pixels(const Pixels<T> p, const T* gradient, float* sums) {
  const int64_t live = kIsFull ? kCombPixels : p.count;
  for (int64_t next = 0; next < p.channels; next += kWidth) {
    const int64_t first = std::min(next, p.channels - kWidth);
    const auto repeated = hn::FirstN(d, next - first);
    Vector slopes[kCombPixels];
    for (int pixel = 0; pixel < kCombPixels; ++pixel) {
      slopes[pixel] = pixel < live ? load(gradient + pixel * p.step + first) : hn::Zero(d);
    }
    for (const Comb& comb : p.combs) {
      FATWOOD_FOR_COMB(correlate_comb, comb, p.input + first, live, slopes, repeated, sums + first);
    }
  }
}

}  // namespace

// The last register overlaps the one before it.
template <typename T>
void filter(const Pixels<T>& pixels, const float* weights, const float* bias, T* out) {
  const Pixels<T> p = pixels;
  for (int64_t next = 0; next < p.channels; next += kWidth) {
    const int64_t first = std::min(next, p.channels - kWidth);
    Vector sums[kCombPixels];
    for (Vector& sum : sums) {
      sum = bias ? hn::LoadU(d, bias + first) : hn::Zero(d);
    }
    for (const Comb& comb : p.combs) {
      FATWOOD_FOR_COMB(add_comb, comb, p.input + first, weights + first, sums);
    }
#pragma GCC unroll 8
    for (int pixel = 0; pixel < kCombPixels; ++pixel) {
      if (HWY_LIKELY(pixel < p.count)) {
        store(sums[pixel], out + pixel * p.step + first);
      }
    }
  }
}

template <typename T>
void correlate(const Pixels<T>& pixels, const T* gradient, float* sums) {
  pixels.count == kCombPixels ? correlate_pixels<true>(pixels, gradient, sums)
                              : correlate_pixels<false>(pixels, gradient, sums);
}

#undef FATWOOD_FOR_COMB

}  // namespace fatwood::kernels::channels_last::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace fatwood::kernels::channels_last {

void filter(const Pixels<float>& pixels, const float* weights, const float* bias, float* out) {
  FATWOOD_FOR_ISA(filter<float>)(pixels, weights, bias, out);
}

void filter(const Pixels<BFloat16>& pixels, const float* weights, const float* bias,
            BFloat16* out) {
  FATWOOD_FOR_AVX512(filter<BFloat16>)(pixels, weights, bias, out);
}

void correlate(const Pixels<float>& pixels, const float* gradient, float* sums) {
  FATWOOD_FOR_ISA(correlate<float>)(pixels, gradient, sums);
}

void correlate(const Pixels<BFloat16>& pixels, const BFloat16* gradient, float* sums) {
  FATWOOD_FOR_AVX512(correlate<BFloat16>)(pixels, gradient, sums);
}

}  // namespace fatwood::kernels::channels_last
#endif
