// Convolutions of images that have the channels of each pixel side by side. Weights are row-major.
#pragma once

#include "csrc/base/tensor.h"
#include "csrc/kernels/epilogue.h"
#include "csrc/kernels/spatial/geometry.h"

namespace fatwood::kernels::channels_last {

// T is float, or BFloat16 on a processor that multiplies it. Sums are float32 in either case.
template <typename T>
struct Operands {
  const T* given;
  const Tensor& weight;
  const float* bias;  // It may be null, and so may the epilogue.
  T* out;
  const Epilogue* epilogue;
};

template <typename T>
struct Method {
  void (*forward)(const Convolution&, const Operands<T>&);

  // From the output's side to the input's: the input's gradient, or a transposed convolution.
  void (*backward)(const Convolution&, const Operands<T>&);

  void (*weight_gradient)(const Convolution&, const T* input, const T* gradient, float* out);
};

// The most lanes that a register has. The last two methods need as many channels.
inline constexpr int64_t kFewestChannels = 16;

// A view with the channels as its last dimension.
Tensor as_pixels(const Tensor& images);

// Writes what some pixels of the output see, as a row of taps by channels for each. `padding` is
// the value of each byte outside the input.
template <typename T>
void gather(const Convolution& convolution, const T* input, int64_t group, int64_t first,
            int64_t rows, T* patches, uint8_t padding = 0);

// For any convolution.
template <typename T>
Method<T> by_patches();

bool suits_winograd(const Convolution& convolution);
Method<float> by_winograd();

bool is_depthwise(const Convolution& convolution);
template <typename T>
Method<T> by_combs();

// The first item of the key of each kind of prepared weights. Row-major images have 0 and 1.
enum Prepared : int64_t { kPatchPanels = 2, kWinogradPanels, kTapRows };

}  // namespace fatwood::kernels::channels_last
