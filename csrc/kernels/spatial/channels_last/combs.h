// The innermost loops of a depthwise convolution, for a few neighbouring pixels of the output.
#pragma once

#include <cstdint>
#include <span>

#include "csrc/base/types.h"

namespace fatwood::kernels::channels_last {

inline constexpr int64_t kCombPixels = 7;  // The rows of most networks are multiples of it.

// Taps that lie side by side, and so share the loads of their inputs. Pixel p and tap t meet column
// p stride + t. The forms are 1, 2, 3 or 5 taps with a stride of 1, and 3 or 5 with one of 2.
struct Comb {
  int32_t taps, stride;
  uint32_t columns;         // A bit for each that is inside the input.
  int64_t from, from_step;  // Where column 0 would lie, and the next ones.
  int64_t tap, tap_step;    // The same for the rows of the weights.
};

// All that these read and write has the same `channels`: at least a register.
template <typename T>
struct Pixels {
  std::span<const Comb> combs;
  const T* input;
  int64_t count, step;  // Of the output's pixels.
  int64_t channels;
};

// `bias` may be null. The forms for bfloat16 need AVX-512.
void filter(const Pixels<float>& pixels, const float* weights, const float* bias, float* out);
void filter(const Pixels<BFloat16>& pixels, const float* weights, const float* bias, BFloat16* out);

// Adds to `sums`, which are laid out like the weights.
void correlate(const Pixels<float>& pixels, const float* gradient, float* sums);
void correlate(const Pixels<BFloat16>& pixels, const BFloat16* gradient, float* sums);

}  // namespace fatwood::kernels::channels_last
