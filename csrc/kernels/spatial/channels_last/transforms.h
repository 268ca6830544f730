// The changes of basis in Winograd's method. A tile of `side` by `side` outputs sees `side + 2`
// inputs each way, and has as many points, at each of which the convolution is one multiplication.
#pragma once

#include <cstdint>

namespace fatwood::kernels::channels_last {

enum class Transform {
  kInputs,        // To the points.
  kWeights,       // From 3 by 3 to the points.
  kOutputs,       // From the points.
  kOutputSlopes,  // The transpose of kOutputs, and
  kWeightSlopes,  // that of kWeights.
};

inline constexpr int64_t kMostPoints = 36;

// `side` is 2 or 4. `from` and `to` have a pointer for each place of their squares, row by row, to
// `count` floats: at least a register. `bias` may be null.
void transform(Transform kind, int64_t side, const float* const* from, float* const* to,
               int64_t count, const float* bias = nullptr);

}  // namespace fatwood::kernels::channels_last
