#pragma once

#include "csrc/base/copy.h"

namespace fatwood::kernels {

// The types that are computed in float32.
inline constexpr Types kNarrowFloats{Type::kFloat32, Type::kFloat16, Type::kBFloat16};

// The tensor itself if it is float32.
inline Tensor as_floats(const Tensor& tensor) {
  return tensor.type() == Type::kFloat32 ? tensor : contiguous(tensor, Type::kFloat32);
}

// Where a kernel writes a result: the result itself if it is float32 and its layout suits, and
// otherwise row-major floats, which `finish` copies to it.
class FloatResult {
 public:
  FloatResult(const Tensor& result, bool layout_suits)
      : result_(result),
        floats_(layout_suits && result.type() == Type::kFloat32 ? result : empty(result.sizes())) {}

  const Tensor& floats() const { return floats_; }
  float* data() const { return floats_.mutable_data<float>(); }

  void finish() const {
    if (floats_.memory() != result_.memory()) {
      copy(result_, floats_);
    }
  }

 private:
  Tensor result_, floats_;
};

}  // namespace fatwood::kernels
