// Elementwise rounding, and the functions of <cmath>.
#include <cmath>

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

// std::lgamma writes the sign to a global.
double log_gamma(double x) {
  int sign;
  return lgamma_r(x, &sign);
}

constexpr Function real(Loops loops, uint8_t inputs = 1) { return {loops, inputs, kToFloat}; }

const Family kFamilies[] = {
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
    {"expm1 expm1_", 1, real(FATWOOD_REALS(std::expm1(a)))},
    {"log2 log2_", 1, real(FATWOOD_REALS(std::log2(a)))},
    {"log10 log10_", 1, real(FATWOOD_REALS(std::log10(a)))},
    {"log1p log1p_", 1, real(FATWOOD_REALS(std::log1p(a)))},
    {"erfc erfc_", 1, real(FATWOOD_REALS(std::erfc(a)))},
    {"sin sin_", 1, real(FATWOOD_REALS(std::sin(a)))},
    {"cos cos_", 1, real(FATWOOD_REALS(std::cos(a)))},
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
