// Elementwise arithmetic.
#include <cmath>

#include "csrc/base/copy.h"
#include "csrc/kernels/tensors/layouts.h"
#include "csrc/kernels/tensors/pointwise.h"
#include "csrc/kernels/tensors/promotion.h"

namespace fatwood::kernels {
namespace {

int64_t truncated_quotient(int64_t a, int64_t b) {
  FATWOOD_CHECK(b != 0, "ZeroDivisionError: an integer was divided by 0.");
  return b == -1 ? -ring(a) : a / b;
}

// It has the sign of `a`.
int64_t truncated_rest(int64_t a, int64_t b) { return a - ring(truncated_quotient(a, b)) * b; }

// From a rest with the sign of the dividend to one with that of the divisor.
template <typename R>
bool must_wrap(R rest, R b) {
  return rest != 0 && (rest < 0) != (b < 0);
}

template <typename R>
R floored_rest(R rest, R b) {
  return must_wrap(rest, b) ? rest + b : rest;
}

// As Python divides: floor(a / b) is 1 too large where the quotient was rounded up to an integer.
template <typename R>
R floored_quotient(R a, R b) {
  if (b == 0) {
    return a / b;
  }
  const R rest = std::fmod(a, b), quotient = (a - rest) / b - must_wrap(rest, b);
  const R whole = std::floor(quotient);
  return quotient == 0 ? std::copysign(R(0), a / b) : whole + (quotient - whole > R(0.5));
}

int64_t integer_power(int64_t base, int64_t exponent) {
  if (exponent < 0) {
    return base == 1 || base == -1 ? (exponent % 2 ? base : 1) : 0;
  }
  uint64_t power = 1;
  for (uint64_t square = base; exponent > 0; exponent /= 2, square *= square) {
    power *= exponent % 2 ? square : 1;
  }
  return power;
}

constexpr Function kDivide{formula("div"), 2, kToFloat | kExact};
constexpr Function kTruncatedDivide{
    FATWOOD_REALS(std::trunc(a / b)) | FATWOOD_INTEGERS(truncated_quotient(a, b)), 2,
    kNoBool | kExactReal};
constexpr Function kFlooredDivide{
    FATWOOD_REALS(floored_quotient(a, b)) |
        FATWOOD_INTEGERS(truncated_quotient(a, b) - must_wrap(truncated_rest(a, b), b)),
    2, kNoBool | kExactReal};

void divide_in_mode(Call& call, bool is_in_place) {
  const bool is_true = call[2].is_none();
  FATWOOD_CHECK(is_true || call[2].text() == "trunc" || call[2].text() == "floor",
                "The rounding mode must be none, trunc or floor, and is ", call[2].text(), ".");
  evaluate(call, is_in_place,
           is_true                     ? kDivide
           : call[2].text() == "trunc" ? kTruncatedDivide
                                       : kFlooredDivide,
           {call[0], call[1]});
}

constexpr Function kPower{FATWOOD_REALS(std::pow(a, b)) | FATWOOD_INTEGERS(integer_power(a, b)), 2};

constexpr std::pair<double, Loops> kQuickPowers[] = {
    {2, formula("square")},   {3, formula("cube")},        {0.5, formula("sqrt")},
    {-0.5, formula("rsqrt")}, {-1, formula("reciprocal")}, {-2, FATWOOD_QUICK(1 / (a * a))},
    {1, formula("same")},
};

void power_of_number(Call& call, bool is_in_place) {
  const Scalar exponent = call[1].number();
  const bool is_real = kFloats.has(call[0].tensor().type());
  FATWOOD_CHECK(is_real || exponent.is_real() || exponent.integer() >= 0,
                "An integer cannot be raised to a negative integer power.");
  for (const auto& [known, loops] : kQuickPowers) {
    if (is_real && exponent.real() == known) {
      return evaluate(call, is_in_place, {loops}, {call[0]});
    }
  }
  evaluate(call, is_in_place, kPower, call.arguments());
}

// Torch makes this result row-major.
void power_with_base(Call& call, bool) {
  const Tensor exponents = contiguous(call[1].tensor());
  evaluate(call, false, kPower, {call[0].number(), &exponents});
}

constexpr Loops kLerp =
    FATWOOD_QUICK(ops::absolute(c) < R(0.5) ? a + c * (b - a) : b - (b - a) * (1 - c));

constexpr Function kMultiply{formula("mul") | FATWOOD_INTEGERS(ring(a) * b), 2, kExact};
constexpr Function kSubtract{formula("sub") | FATWOOD_INTEGERS(a - ring(c) * b), 2, kNoBool};

void subtract_from(Call& call, bool) {
  evaluate(call, false, kSubtract, {call[1], call[0], call[2]});
}

constexpr Family kFamilies[] = {
    {"add.Tensor add.Scalar add_.Tensor add_.Scalar",
     3,
     {formula("add") | FATWOOD_INTEGERS(a + ring(c) * b), 2}},
    {"sub.Tensor sub.Scalar sub_.Tensor sub_.Scalar", 3, kSubtract},
    {"rsub.Tensor rsub.Scalar", 3, {}, subtract_from},
    {"mul.Tensor mul.Scalar mul_.Tensor mul_.Scalar", 2, kMultiply},
    {"div.Tensor div.Scalar div_.Tensor div_.Scalar", 2, kDivide},
    {"div.Tensor_mode div.Scalar_mode div_.Tensor_mode div_.Scalar_mode", 3, {}, divide_in_mode},
    {"floor_divide floor_divide.Scalar floor_divide_.Tensor floor_divide_.Scalar", 2,
     kFlooredDivide},
    {"fmod.Tensor fmod.Scalar fmod_.Tensor fmod_.Scalar",
     2,
     {FATWOOD_REALS(std::fmod(a, b)) | FATWOOD_INTEGERS(truncated_rest(a, b)), 2, kNoBool}},
    {"remainder.Tensor remainder.Scalar remainder.Scalar_Tensor remainder_.Tensor "
     "remainder_.Scalar",
     2,
     {FATWOOD_REALS(floored_rest(std::fmod(a, b), b)) |
          FATWOOD_INTEGERS(floored_rest(truncated_rest(a, b), b)),
      2, kNoBool}},
    {"pow.Tensor_Tensor pow_.Tensor", 2, kPower},
    {"pow.Scalar", 2, {}, power_with_base},
    {"pow.Tensor_Scalar pow_.Scalar", 2, {}, power_of_number},
    {"addcmul addcmul_",
     4,
     {formula("addcmul") | FATWOOD_INTEGERS(a + ring(d) * b * c), 3, kNoBool}},
    {"addcdiv addcdiv_", 4, {formula("addcdiv"), 3}},
    {"lerp.Scalar lerp_.Scalar", 3, {kLerp, 2}},
    {"lerp.Tensor lerp_.Tensor", 3, {kLerp, 3}},
    {"neg neg_", 1, {formula("neg") | FATWOOD_INTEGERS(-ring(a)), 1, kNoBool}},
    {"abs abs_", 1, {formula("abs") | FATWOOD_INTEGERS(a < 0 ? -ring(a) : a), 1, kNoBool}},
    {"reciprocal reciprocal_", 1, {formula("reciprocal"), 1, kToFloat}},
    {"sign sign_ sgn sgn_",
     1,
     {FATWOOD_QUICK((a > 0) - (a < 0)) | FATWOOD_INTEGERS((a > 0) - (a < 0))}},
    {"copysign.Tensor copysign.Scalar copysign_.Tensor copysign_.Scalar",
     2,
     {FATWOOD_REALS(std::copysign(a, b)), 2, kToFloat}},
};

const FamilyRegistration<kFamilies> families;

bool multiply_each(Call& call) {
  const Tensor& given = call[1].tensor();
  FATWOOD_CHECK(given.dim() == 0, "The factor must have no dimensions, and is ", describe(given),
                ".");
  const Tensor factor = clone(given);  // It may be one of those that change.
  for (const Argument& item : call[0].items()) {
    const Argument operands[] = {item, &factor};
    const Type type = common_type(operands);
    FATWOOD_CHECK_TYPE(can_cast(type, item.tensor().type()), "A result of type ", type,
                       " cannot be stored in a tensor of ", item.tensor().type(), ".");
    apply(kMultiply.loops, type, writable(item.tensor()), operands);
  }
  return true;
}

const Registration rows{{"aten::_foreach_mul_.Tensor", 2, kComputed, multiply_each}};

}  // namespace
}  // namespace fatwood::kernels
