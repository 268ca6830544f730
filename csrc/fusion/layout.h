#pragma once

#include "csrc/fusion/code.h"
#include "csrc/kernels/walk.h"

namespace fatwood::fusion {

// One call of a fused op, checked. The results are dense, and are written in the order of their
// memory. That follows the inputs' order, as in torch.
struct Layout {
  // The first `written` inputs also receive the stores.
  Layout(const Code& code, c10::ArrayRef<at::Tensor> given, size_t scalars, size_t written);

  c10::SmallVector<at::Tensor, 4> inputs;
  c10::SmallVector<kernels::Walk, 4> walks;  // One for each input.
  at::DimVector sizes;
  at::DimVector strides;
  int64_t count = 1;
};

// Calls `visit` with a value of the C++ type that holds an element, and for the 16-bit floats a
// wrapper of their bits.
struct Float16 {
  unsigned short bits;
};
struct BFloat16 {
  unsigned short bits;
};

template <typename Visit>
FATWOOD_INLINE void with_type(at::ScalarType type, Visit visit) {
  switch (type) {
    case at::kFloat:
      return visit(float());
    case at::kDouble:
      return visit(double());
    case at::kHalf:
      return visit(Float16());
    case at::kBFloat16:
      return visit(BFloat16());
    case at::kLong:
      return visit(int64_t());
    case at::kInt:
      return visit(int32_t());
    default:  // The layout has refused all others but bool and uint8.
      return visit(uint8_t());
  }
}

}  // namespace fatwood::fusion
