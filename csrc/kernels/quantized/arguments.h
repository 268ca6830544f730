// What the quantised ops share.
#pragma once

#include "csrc/base/copy.h"
#include "csrc/kernels/quantized/products.h"

namespace fatwood::kernels::quantized {

inline constexpr Types kParts{Type::kFloat32, Type::kBFloat16, Type::kUInt8};
inline constexpr Types kExactParts{Type::kInt8, Type::kUInt8, Type::kInt32};

struct Bias {
  Bias(const Argument& given, const Weight& weight) {
    if (!given.is_none()) {
      FATWOOD_CHECK_VALUE(given.tensor().sizes() == Ints{weight.rows}, "A bias of ",
                          describe(given.tensor()), " does not fit ", weight.rows, " outputs.");
      floats = contiguous(given.tensor(), Type::kFloat32);
      data = floats.data<float>();
    }
  }

  Tensor floats;
  const float* data = nullptr;
};

}  // namespace fatwood::kernels::quantized
