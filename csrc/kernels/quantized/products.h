// Products with a quantised weight. Inputs and results are row-major, and neither the threads nor
// the other rows change a row's result.
#pragma once

#include "csrc/kernels/epilogue.h"
#include "csrc/kernels/quantized/weight.h"

namespace fatwood::kernels::quantized {

template <typename In, typename Out>
struct Operands {
  const In* input;
  int64_t rows;
  Out* out;
  const Epilogue* epilogue = nullptr;
};

using Floats = Operands<float, float>;

// out = input weightᵀ + bias. With `rounds`, and if the weight has no zeros, the input is first
// rounded to 8 bits, and the products are of integers.
void multiply(const Floats& operands, const Weight& weight, const float* bias, bool rounds);

// out = input weight, in float32.
void multiply_back(const Floats& operands, const Weight& weight);

// The zero point of an input of 8 bits, as one of its elements.
struct Zero {
  Zero(const Tensor& input, const Tensor* given);

  uint8_t byte = 0;
  bool is_signed;
};

// out = (input - zero) weightᵀ, for a weight with no scales. Sums wrap around in 32 bits.
void multiply_exactly(const Operands<uint8_t, int32_t>& operands, Zero zero, const Weight& weight);

}  // namespace fatwood::kernels::quantized
