// Convolutions of images that have the channels of each pixel side by side. Weights are row-major.
#pragma once

#include "csrc/base/tensor.h"
#include "csrc/kernels/epilogue.h"
#include "csrc/kernels/spatial/geometry.h"

namespace fatwood::kernels::channels_last {

struct Operands {
  const float* given;
  const Tensor& weight;
  const float* bias;  // It may be null, and so may the epilogue.
  float* out;
  const Epilogue* epilogue;
};

struct Method {
  void (*forward)(const Convolution&, const Operands&);

  // From the output's side to the input's: the input's gradient, or a transposed convolution.
  void (*backward)(const Convolution&, const Operands&);

  void (*weight_gradient)(const Convolution&, const float* input, const float* gradient,
                          float* out);
};

// The most lanes that a register has. The last two methods need as many channels.
inline constexpr int64_t kFewestChannels = 16;

// For any convolution.
extern const Method kByPatches;

bool suits_winograd(const Convolution& convolution);
extern const Method kWinograd;

bool is_depthwise(const Convolution& convolution);
extern const Method kDepthwise;

// The first item of the key of each kind of prepared weights. Row-major images have 0 and 1.
enum Prepared : int64_t { kPatchPanels = 2, kWinogradPanels, kTapRows };

}  // namespace fatwood::kernels::channels_last
