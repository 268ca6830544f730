// Elementwise rounding, and the functions of <cmath>.
#include <cmath>

#include "csrc/kernels/tensors/near_zero.h"
#include "csrc/kernels/tensors/pointwise.h"

namespace fatwood::kernels {
namespace {

constexpr Loops kWhole = FATWOOD_INTEGERS(a);

void round_to_decimals(Call& call, bool is_in_place) {
  constexpr Function kAfterPoint{FATWOOD_REALS(std::nearbyint(a * b) / b)};
  constexpr Function kBeforePoint{FATWOOD_REALS(std::nearbyint(a / b) * b)};
  const double decimals = call[1].real();
  evaluate(call, is_in_place, decimals < 0 ? kBeforePoint : kAfterPoint,
           {call[0], Scalar(std::pow(10.0, std::abs(decimals)))});
}

// sin(x + quarters * pi / 2). With x = n pi / 2 + r, it is Taylor's series for sin r or cos r.
struct Wave {
  template <int>
  FATWOOD_INLINE static void run(size_t count, float* out, const float* in, uint32_t quarters) {
    constexpr float kFarthest = 0x1p20f;  // Further out, a double is too short to find r.
    uint32_t farthest = 0;
    for (size_t i = 0; i < count; ++i) {
      farthest = std::max(farthest, ops::bits_of(in[i]) & INT32_MAX);
    }
    if (farthest > ops::bits_of(kFarthest)) {
      std::transform(in, in + count, out,
                     [=](float x) { return quarters ? std::cos(x) : std::sin(x); });
      return;
    }
    FATWOOD_VECTORISE
    for (size_t i = 0; i < count; ++i) {
      const float shifted = in[i] * 0.636619772f + 0x1.8p23f;
      const double n = shifted - 0x1.8p23f;
      const float r = in[i] - n * 0x1.921fb544p0 - n * 0x1.0b4611a626331p-34, z = r * r;
      const float sine =
          r * ((((z * (1.0f / 362880) - 1.0f / 5040) * z + 1.0f / 120) * z - 1.0f / 6) * z + 1);
      const float tail = (z * (-1.0f / 3628800) + 1.0f / 40320) * z - 1.0f / 720;
      const float cosine = ((tail * z + 1.0f / 24) * z - 0.5f) * z + 1;
      const uint32_t quadrant = ops::bits_of(shifted) + quarters;
      out[i] = ops::float_of(ops::bits_of(quadrant & 1 ? cosine : sine) ^ (quadrant & 2) << 30);
    }
  }
};

template <uint32_t kQuarters>
void wave(size_t count, float* out, const float* a, const float*, const float*, const float*) {
  ops::vectorised<Wave>(count, out, a, kQuarters);
}

// std::lgamma writes the sign to a global.
double log_gamma(double x) {
#ifdef __linux__
  int sign;
  return lgamma_r(x, &sign);
#else
  return std::lgamma(x);  // Other systems declare no other.
#endif
}

constexpr Function real(Loops loops, uint8_t inputs = 1) { return {loops, inputs, kToFloat}; }

constexpr Family kFamilies[] = {
    {"floor floor_", 1, {FATWOOD_QUICK(std::floor(a)) | kWhole, 1, kNoBool}},
    {"ceil ceil_", 1, {FATWOOD_QUICK(std::ceil(a)) | kWhole, 1, kNoBool}},
    {"trunc trunc_", 1, {FATWOOD_QUICK(std::trunc(a)) | kWhole, 1, kNoBool}},
    {"round round_", 1, {FATWOOD_QUICK(std::nearbyint(a)) | kWhole, 1, kNoBool}},
    {"round.decimals round_.decimals", 2, {}, round_to_decimals, kFloats},
    {"frac frac_", 1, {FATWOOD_REALS(a - std::trunc(a))}},
    {"sqrt sqrt_", 1, real(formula("sqrt"))},
    {"rsqrt rsqrt_", 1, real(formula("rsqrt"))},
    {"exp exp_", 1, real(formula("exp"))},
    {"log log_", 1, real(formula("log"))},
    {"erf erf_", 1, real(formula("erf"))},
    {"tanh tanh_", 1, real(formula("tanh"))},
    {"exp2 exp2_", 1, real(FATWOOD_REALS(std::exp2(a)))},
    {"expm1 expm1_", 1, real(FATWOOD_QUICK(exp_minus_one(a)))},
    {"log2 log2_", 1, real(FATWOOD_REALS(std::log2(a + 0)))},  // wine gives +inf for -0.
    {"log10 log10_", 1, real(FATWOOD_REALS(std::log10(a)))},
    {"log1p log1p_", 1, real(FATWOOD_QUICK(log_one_plus(a)))},
    {"erfc erfc_", 1, real(FATWOOD_REALS(std::erfc(a)))},
    {"sin sin_", 1, real(Loops{wave<0>} | FATWOOD_REALS(std::sin(a)))},
    {"cos cos_", 1, real(Loops{wave<1>} | FATWOOD_REALS(std::cos(a)))},
    {"tan tan_", 1, real(FATWOOD_REALS(std::tan(a)))},
    {"asin asin_", 1, real(FATWOOD_REALS(std::asin(a)))},
    {"acos acos_", 1, real(FATWOOD_REALS(std::acos(a)))},
    {"atan atan_", 1, real(FATWOOD_REALS(std::atan(a)))},
    {"sinh sinh_", 1, real(FATWOOD_REALS(std::sinh(a)))},
    {"cosh cosh_", 1, real(FATWOOD_REALS(std::cosh(a)))},
    {"asinh asinh_", 1, real(FATWOOD_REALS(std::asinh(a)))},
    {"acosh acosh_", 1, real(FATWOOD_REALS(std::acosh(a)))},
    {"atanh atanh_", 1, real(FATWOOD_REALS(std::atanh(a)))},
    {"atan2 atan2_", 2, real(FATWOOD_REALS(std::atan2(a, b)), 2)},
    {"hypot hypot_", 2, {FATWOOD_REALS(std::hypot(a, b)), 2}},
    {"lgamma lgamma_", 1, real(FATWOOD_REALS(log_gamma(a)))},
};

const FamilyRegistration<kFamilies> families;

}  // namespace
}  // namespace fatwood::kernels
