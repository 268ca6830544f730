// A forward pass of a convolution, or one phase of a backward pass. The filters are the rows of a
// product, and the patches are packed straight into its panels.
#pragma once

#include <algorithm>
#include <vector>

#include "csrc/kernels/products/blocks.h"
#include "csrc/kernels/products/tiles.h"
#include "csrc/kernels/spatial/geometry.h"

namespace fatwood::kernels {

struct Pass : Convolution {
  // Where the weight of a filter, channel and tap lies within a group's.
  int64_t filter_stride, channel_stride;
  std::vector<int64_t> tap_offsets;

  // Where a place lies within a plane of the result.
  int64_t result_plane, offset;
  std::array<int64_t, 3> strides;

  // It is a little over kBlockDepth, so that 32 channels of 3 by 3 fit.
  int64_t block_channels() const {
    return even_step(channels, std::max<int64_t>(1, (kBlockDepth + 32) / taps()));
  }

  // Packed weights have the strips of all filters, for each group and each block of channels.
  int64_t strip_rows() const { return round_up(filters, kStripRows); }
  int64_t strip_floats() const { return groups * strip_rows() * channels * taps(); }
};

struct PassTensors {
  const float* input;
  const float* weights;
  bool has_strips;  // Otherwise the weights are a row-major matrix.
  const float* bias;
  float* out;
};

void run(const Pass& pass, const PassTensors& tensors);

}  // namespace fatwood::kernels
