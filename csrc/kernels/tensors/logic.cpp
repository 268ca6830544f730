// Elementwise comparisons, logic, bits and choices.
#include <cmath>

#include "csrc/base/copy.h"
#include "csrc/kernels/tensors/layouts.h"
#include "csrc/kernels/tensors/pointwise.h"
#include "csrc/kernels/tensors/promotion.h"

namespace fatwood::kernels {
namespace {

#define FATWOOD_ALL(...) FATWOOD_REALS(__VA_ARGS__) | FATWOOD_INTEGERS(__VA_ARGS__)

constexpr Function kNot{FATWOOD_ALL(a == 0) | FATWOOD_TRUTHS(a == 0), 1, kToBool};

constexpr Loops kBoth = FATWOOD_TRUTHS(a & b), kEither = FATWOOD_TRUTHS(a | b);
constexpr Loops kJustOne = FATWOOD_TRUTHS(a ^ b);

void bitwise_not(Call& call, bool is_in_place) {
  constexpr Function kInvert{FATWOOD_INTEGERS(~a)};
  const bool is_bool = call[0].tensor().type() == Type::kBool;
  evaluate(call, is_in_place, is_bool ? kNot : kInvert, call.arguments());
}

constexpr Loops kMaximum = formula("maximum") | FATWOOD_INTEGERS(std::max(a, b));
constexpr Loops kMinimum = formula("minimum") | FATWOOD_INTEGERS(std::min(a, b));
constexpr Function kClampBelow{formula("clamp_min") | kMaximum, 2, kExact};
constexpr Function kClampAbove{formula("clamp_max") | kMinimum, 2, kExact};
constexpr Function kClamp{formula("clamp") | FATWOOD_INTEGERS(std::min(std::max(a, b), c)), 3,
                          kExact};

void clamp(Call& call, bool is_in_place) {
  FATWOOD_CHECK(!call[1].is_none() || !call[2].is_none(), "clamp needs a minimum or a maximum.");
  if (call[1].is_none()) {
    return evaluate(call, is_in_place, kClampAbove, {call[0], call[2]});
  }
  const Function& function = call[2].is_none() ? kClampBelow : kClamp;
  evaluate(call, is_in_place, function, call.arguments().first(function.inputs));
}

constexpr Loops kWhere = formula("where") | FATWOOD_INTEGERS(a ? b : c);

const Argument& mask_of(const Argument& mask) {
  FATWOOD_CHECK_TYPE(mask.tensor().type() == Type::kBool, "A mask must be bool, and is ",
                     mask.tensor().type(), ".");
  return mask;
}

void where(Call& call, bool) {
  const Type type = common_type(call.arguments().subspan(1));
  const Sizes sizes = common_shape(call.arguments());
  apply(kWhere, type, call.make(0, sizes, type, strides_following(sizes, call.arguments())),
        {mask_of(call[0]), call[1], call[2]});
}

void masked_fill(Call& call, bool is_in_place) {
  const Tensor& input = call[0].tensor();
  FATWOOD_CHECK(!call[2].is_tensor() || call[2].tensor().dim() == 0,
                "The value to fill with must have no dimensions.");
  Scalar value = call[2].is_tensor() ? item(call[2].tensor()) : call[2].number();
  value = input.type() == Type::kBool ? value.boolean() : value;
  apply(kWhere, input.type(),
        is_in_place ? writable(input) : call.make(0, common_shape(call.arguments()), input.type()),
        {mask_of(call[1]), value, call[0]});
}

constexpr Family kFamilies[] = {
    {"eq.Tensor eq.Scalar eq_.Tensor eq_.Scalar",
     2,
     {formula("eq") | FATWOOD_INTEGERS(a == b), 2, kToBool}},
    {"ne.Tensor ne.Scalar ne_.Tensor ne_.Scalar",
     2,
     {formula("ne") | FATWOOD_INTEGERS(a != b), 2, kToBool}},
    {"lt.Tensor lt.Scalar lt_.Tensor lt_.Scalar",
     2,
     {formula("lt") | FATWOOD_INTEGERS(a < b), 2, kToBool}},
    {"le.Tensor le.Scalar le_.Tensor le_.Scalar",
     2,
     {formula("le") | FATWOOD_INTEGERS(a <= b), 2, kToBool}},
    {"gt.Tensor gt.Scalar gt_.Tensor gt_.Scalar",
     2,
     {formula("gt") | FATWOOD_INTEGERS(a > b), 2, kToBool}},
    {"ge.Tensor ge.Scalar ge_.Tensor ge_.Scalar",
     2,
     {formula("ge") | FATWOOD_INTEGERS(a >= b), 2, kToBool}},
    {"isnan", 1, {FATWOOD_QUICK(a != a) | FATWOOD_INTEGERS(0), 1, kToBool}},
    {"isinf",
     1,
     {FATWOOD_QUICK(ops::absolute(a) == R(INFINITY)) | FATWOOD_INTEGERS(0), 1, kToBool}},
    {"isposinf", 1, {FATWOOD_REALS(a == R(INFINITY)) | FATWOOD_INTEGERS(0), 1, kToBool}},
    {"isneginf", 1, {FATWOOD_REALS(a == -R(INFINITY)) | FATWOOD_INTEGERS(0), 1, kToBool}},
    {"signbit", 1, {FATWOOD_REALS(std::signbit(a)) | FATWOOD_INTEGERS(a < 0), 1, kToBool}},
    {"logical_not logical_not_", 1, kNot},
    {"logical_and logical_and_", 2, {FATWOOD_ALL((a != 0) & (b != 0)) | kBoth, 2, kToBool}},
    {"logical_or logical_or_", 2, {FATWOOD_ALL((a != 0) | (b != 0)) | kEither, 2, kToBool}},
    {"logical_xor logical_xor_", 2, {FATWOOD_ALL((a != 0) ^ (b != 0)) | kJustOne, 2, kToBool}},
    {"bitwise_not bitwise_not_", 1, {}, bitwise_not, kIntegers | Types{Type::kBool}},
    {"bitwise_and.Tensor bitwise_and.Scalar bitwise_and_.Tensor bitwise_and_.Scalar",
     2,
     {FATWOOD_INTEGERS(a & b) | kBoth, 2}},
    {"bitwise_or.Tensor bitwise_or.Scalar bitwise_or_.Tensor bitwise_or_.Scalar",
     2,
     {FATWOOD_INTEGERS(a | b) | kEither, 2}},
    {"bitwise_xor.Tensor bitwise_xor.Scalar bitwise_xor_.Tensor bitwise_xor_.Scalar",
     2,
     {FATWOOD_INTEGERS(a ^ b) | kJustOne, 2}},
    // Shifting an int64 and then cutting it down gives what the narrow type would.
    {"bitwise_left_shift.Tensor bitwise_left_shift.Tensor_Scalar bitwise_left_shift_.Tensor "
     "__lshift__.Tensor __lshift__.Scalar __ilshift__.Tensor __ilshift__.Scalar",
     2,
     {FATWOOD_INTEGERS(ring(b) < 64 ? ring(a) << b : 0), 2, kNoBool}},
    {"bitwise_right_shift.Tensor bitwise_right_shift.Tensor_Scalar bitwise_right_shift_.Tensor "
     "__rshift__.Tensor __rshift__.Scalar __irshift__.Tensor __irshift__.Scalar",
     2,
     {FATWOOD_INTEGERS(a >> std::min<uint64_t>(b, 63)), 2, kNoBool}},
    {"maximum", 2, {kMaximum, 2}},
    {"minimum", 2, {kMinimum, 2}},
    {"fmax", 2, {FATWOOD_REALS(std::fmax(a, b)) | kMaximum, 2}},
    {"fmin", 2, {FATWOOD_REALS(std::fmin(a, b)) | kMinimum, 2}},
    {"clamp clamp.Tensor clamp_ clamp_.Tensor", 3, {}, clamp},
    {"clamp_min clamp_min.Tensor clamp_min_ clamp_min_.Tensor", 2, kClampBelow},
    {"clamp_max clamp_max.Tensor clamp_max_ clamp_max_.Tensor", 2, kClampAbove},
    {"where.self", 3, {}, where},
    {"masked_fill.Scalar masked_fill.Tensor masked_fill_.Scalar masked_fill_.Tensor",
     3,
     {},
     masked_fill},
};

const FamilyRegistration<kFamilies> families;

}  // namespace
}  // namespace fatwood::kernels
