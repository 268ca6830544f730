#pragma once

#include "csrc/base/copy.h"

namespace fatwood::kernels {

// The types that are computed in float32.
inline constexpr Types kNarrowFloats{Type::kFloat32, Type::kFloat16, Type::kBFloat16};

// The tensor itself if it is float32.
inline Tensor as_floats(const Tensor& tensor) {
  return tensor.type() == Type::kFloat32 ? tensor : contiguous(tensor, Type::kFloat32);
}

// Where a kernel writes a result, as floats of `type` with `strides`. That is the result itself if
// it has that form. Otherwise `finish` copies them to it.
class FloatResult {
 public:
  FloatResult(const Tensor& result, Ints strides, Type type = Type::kFloat32)
      : result_(result), floats_(result) {
    bool suits = result.type() == type;
    for (int64_t dim = 0; dim < result.dim(); ++dim) {
      suits &= result.size(dim) == 1 || result.stride(dim) == strides[dim];
    }
    if (!suits) {
      floats_ = empty(result.sizes(), type, strides);
    }
  }

  const Tensor& floats() const { return floats_; }

  template <typename T = float>
  T* data() const {
    return floats_.mutable_data<T>();
  }

  bool is_result() const { return floats_.memory() == result_.memory(); }

  void finish() const {
    if (!is_result()) {
      copy(result_, floats_);
    }
  }

 private:
  Tensor result_, floats_;
};

}  // namespace fatwood::kernels
