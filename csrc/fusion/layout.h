#pragma once

#include "csrc/base/walk.h"
#include "csrc/fusion/code.h"

namespace fatwood::fusion {

// The types that a fused op reads.
inline constexpr Types kLoaded =
    kFloats | Types{Type::kInt64, Type::kInt32, Type::kUInt8, Type::kBool};

// One call of a fused op, checked. The results are dense, and are written in the order of their
// memory. That follows the inputs' order, as in torch.
struct Layout {
  // The first `written` inputs also receive the stores.
  Layout(const Code& code, std::span<const Tensor* const> given, size_t scalars, size_t written);

  SmallVector<const Tensor*, 8> inputs;  // They must outlive it.
  std::vector<Walk> walks;               // One for each input.
  Walk places;  // If the code has masks: where the elements would be in a contiguous result.
  Sizes sizes;
  Sizes strides;
  int64_t count = 1;
};

}  // namespace fatwood::fusion
