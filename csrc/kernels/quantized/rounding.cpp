// Turns floats into integers of 8 bits, as ONNX's QuantizeLinear and DynamicQuantizeLinear do.
#include <cmath>
#include <mutex>

#include "csrc/base/copy.h"
#include "csrc/kernels/layers/formats.h"
#include "csrc/kernels/registry.h"
#include "csrc/kernels/rows.h"
#include "csrc/kernels/tensors/layouts.h"

namespace fatwood::kernels::quantized {
namespace {

// To the nearest, and ties to even. A NaN gives the least.
FATWOOD_INLINE int32_t rounded(float value, float least, float most) {
  constexpr float kShift = 0x1.8p23f;
  const float within = value > least ? (value < most ? value : most) : least;
  return static_cast<int32_t>(ops::bits_of(within + kShift) - ops::bits_of(kShift));
}

Tensor dense_floats(const Tensor& input) {
  FATWOOD_CHECK_TYPE(input.type() == Type::kFloat32, "The input must be float32.");
  return with_strides(input, strides_like(input));
}

void write(Call& call, const Tensor& input, float scale, int32_t zero, Type type) {
  const float* const from = input.data<float>();
  auto* const to = call.make(0, input.sizes(), type, strides_like(input)).mutable_data<uint8_t>();
  const float least = (type == Type::kInt8 ? -128 : 0) - zero;
  for_ranges(input.numel(), 2, [=](int64_t begin, int64_t end) FATWOOD_LAMBDA {
    FATWOOD_VECTORISE
    for (int64_t i = begin; i < end; ++i) {
      to[i] = static_cast<uint8_t>(rounded(from[i] / scale, least, least + 255) + zero);
    }
  });
}

bool quantize(Call& call) {
  const Tensor &scale = call[1].tensor(), &zero = call[2].tensor();
  FATWOOD_CHECK_TYPE(scale.numel() == 1 && zero.numel() == 1 && zero.type() != Type::kFloat32,
                     "It takes one scale, and one zero point of 8 bits.");
  write(call, dense_floats(call[0].tensor()), item(scale).real(), item(zero).integer(),
        zero.type());
  return true;
}

bool quantize_dynamically(Call& call) {
  const Tensor input = dense_floats(call[0].tensor());
  // The bits of floats of one sign are in the order of their magnitudes.
  struct {
    std::mutex mutex;
    int32_t high = 0;
    uint32_t low = 1u << 31;
  } all;
  const float* const from = input.data<float>();
  for_ranges(input.numel(), 1, [=, all = &all](int64_t begin, int64_t end) FATWOOD_LAMBDA {
    int32_t high = 0;
    uint32_t low = 0;
    for (int64_t i = begin; i < end; ++i) {
      high = std::max<int32_t>(high, ops::bits_of(from[i]));
      low = std::max<uint32_t>(low, ops::bits_of(from[i]));
    }
    const std::lock_guard lock(all->mutex);
    all->high = std::max(all->high, high), all->low = std::max(all->low, low);
  });
  const float low = ops::float_of(all.low), high = ops::float_of(all.high);
  const float scale = high == low ? 1 : (high - low) / 255;
  const int32_t zero = rounded(-low / scale, 0, 255);
  write(call, input, scale, zero, Type::kUInt8);
  *call.floats(1, {}) = scale;
  *call.make(2, {}, Type::kUInt8).mutable_data<uint8_t>() = zero;
  return true;
}

constexpr Types kTypes{Type::kFloat32, Type::kInt8, Type::kUInt8};

const Registration rows{
    {"fatwood::quantize", 3, kTypes, quantize, Rank::kFirst},
    {"fatwood::quantize_dynamically", 1, kTypes, quantize_dynamically, Rank::kFirst},
};

}  // namespace
}  // namespace fatwood::kernels::quantized
