// Activations, and their gradients.
#include <cmath>

#include "csrc/kernels/tensors/layouts.h"
#include "csrc/kernels/tensors/near_zero.h"
#include "csrc/kernels/tensors/pointwise.h"
#include "csrc/kernels/tensors/promotion.h"

namespace fatwood::kernels {
namespace {

using ops::exponential;
using ops::logistic;

template <typename R>
FATWOOD_INLINE R softplus(R x) {
  return (x > 0 ? x : 0) + log_one_plus(exponential(-ops::absolute(x)));
}

// tanh(softplus(x)), which is a fraction in e^x.
template <typename R>
FATWOOD_INLINE R mish_gate(R x) {
  const R power = exponential(x > 30 ? 30 : x), top = power * (power + 2);
  return top / (top + 2);
}

template <typename R>
FATWOOD_INLINE R mish_slope(R x, R gate) {
  return gate + x * logistic(x) * (1 - gate * gate);
}

// By their last argument, which is "none" or "tanh".
constexpr Function kGelu[] = {{formula("gelu")}, {formula("gelu_tanh")}};
constexpr Function kGeluBackward[] = {{formula("gelu_backward"), 2},
                                      {formula("gelu_tanh_backward"), 2}};

template <const Function (&kForms)[2]>
void gelu(Call& call, bool is_in_place) {
  const std::string_view form = call.arguments().back().text();
  FATWOOD_CHECK(form == "none" || form == "tanh", "GELU's approximation must be none or tanh.");
  evaluate(call, is_in_place, kForms[form == "tanh"], call.arguments().first(call.size() - 1));
}

constexpr Function kElu{FATWOOD_QUICK(a <= 0 ? exp_minus_one(a * d) * (b * c) : a * c)};

void celu(Call& call, bool is_in_place) {
  FATWOOD_CHECK(call[1].real() != 0, "CELU's alpha cannot be 0.");
  evaluate(call, is_in_place, kElu, {call[0], call[1], Scalar(1), Scalar(1 / call[1].real())});
}

constexpr Loops kMultiply = formula("mul");

// (gradient, alpha, scale, input_scale, is_result, self_or_result). A loop takes only four
// operands, so a scale other than 1 costs a second pass.
void elu_backward(Call& call, bool) {
  constexpr Loops kFromInput = FATWOOD_QUICK(b <= 0 ? a * d * c * exponential(b * d) : a);
  constexpr Loops kFromResult = FATWOOD_QUICK(b <= 0 ? a * d * (b + c) : a);
  const double alpha = call[1].real(), scale = call[2].real(), input_scale = call[3].real();
  const bool is_result = call[4].boolean();
  FATWOOD_CHECK(!is_result || alpha >= 0, "ELU in place has no gradient for a negative alpha.");
  const double result_scale = is_result && scale != 0 ? scale : 1;
  const Argument inputs[] = {call[0], call[5]};
  const Type type = common_type(inputs);
  const Sizes sizes = common_shape(inputs);
  const Tensor& out = call.make(0, sizes, type, strides_following(sizes, inputs));
  apply(is_result ? kFromResult : kFromInput, type, out,
        {call[0], call[5], Scalar(alpha * result_scale), Scalar(input_scale / result_scale)});
  if (scale != 1) {
    apply(kMultiply, type, out, {&out, call[2]});
  }
}

// Torch lays these results out like the input, and not like the gradient.
constexpr Function kLeakyBackward{FATWOOD_QUICK(a > 0 ? b : b * c), 2};
constexpr Function kThresholdBackward{
    FATWOOD_QUICK(a <= c ? 0 : b) | FATWOOD_INTEGERS(a <= c ? 0 : b), 2};

template <const Function& kFunction>
void input_first(Call& call, bool) {
  evaluate(call, false, kFunction, {call[1], call[0], call[2]});
}

void log_sigmoid(Call& call, bool) {
  constexpr Loops kResult = FATWOOD_QUICK(-softplus(-a));
  constexpr Loops kBuffer = FATWOOD_REALS(exponential(-ops::absolute(a)));
  const Tensor& input = call[0].tensor();
  for (const size_t index : {0, 1}) {
    if (call.wants(index)) {
      apply(index ? kBuffer : kResult, input.type(), call.make(index, input.sizes(), input.type()),
            call.arguments());
    }
  }
}

void log_sigmoid_backward(Call& call, bool) {
  constexpr Function kSlope{FATWOOD_QUICK(a * logistic(-b)), 2};
  evaluate(call, false, kSlope, {call[0], call[1]});
}

constexpr Family kFamilies[] = {
    {"relu relu_", 1, {formula("relu") | FATWOOD_INTEGERS(a < 0 ? 0 : a), 1, kNoBool}},
    {"threshold threshold_",
     3,
     {FATWOOD_QUICK(a <= b ? c : a) | FATWOOD_INTEGERS(a <= b ? c : a), 1, kNoBool}},
    {"threshold_backward", 3, {}, input_first<kThresholdBackward>, kFloats | kIntegers},
    {"hardtanh hardtanh_",
     3,
     {formula("hardtanh") | FATWOOD_INTEGERS(std::min(std::max(a, b), c)), 1, kNoBool}},
    {"hardtanh_backward", 4, {formula("hardtanh_backward"), 2}},
    {"leaky_relu leaky_relu_", 2, {formula("leaky_relu")}},
    {"leaky_relu_backward", 4, {}, input_first<kLeakyBackward>, kFloats},
    {"elu elu_", 4, kElu},
    {"celu celu_", 2, {}, celu, kFloats},
    {"elu_backward", 6, {}, elu_backward, kFloats},
    {"gelu gelu_", 2, {}, gelu<kGelu>, kFloats},
    {"gelu_backward", 3, {}, gelu<kGeluBackward>, kFloats},
    {"silu silu_", 1, {formula("silu")}},
    {"silu_backward", 2, {formula("silu_backward"), 2}},
    {"sigmoid sigmoid_", 1, {formula("sigmoid"), 1, kToFloat}},
    {"sigmoid_backward", 2, {formula("sigmoid_backward"), 2}},
    {"tanh_backward", 2, {formula("tanh_backward"), 2}},
    {"hardswish hardswish_", 1, {formula("hardswish")}},
    {"hardswish_backward", 2, {formula("hardswish_backward"), 2}},
    {"hardsigmoid hardsigmoid_", 1, {formula("hardsigmoid")}},
    {"hardsigmoid_backward", 2, {formula("hardsigmoid_backward"), 2}},
    {"softplus", 3, {FATWOOD_QUICK(a * b > c ? a : softplus(a * b) / b)}},
    {"softplus_backward", 4, {FATWOOD_QUICK(b * c > d ? a : a * logistic(b * c)), 2}},
    {"mish mish_", 1, {FATWOOD_QUICK(a * mish_gate(a))}},
    {"mish_backward", 2, {FATWOOD_QUICK(a * mish_slope(b, mish_gate(b))), 2}},
    {"log_sigmoid_forward", 1, {}, log_sigmoid, kFloats},
    {"log_sigmoid_backward", 3, {}, log_sigmoid_backward, kFloats},
    {"native_dropout_backward", 3, {formula("native_dropout_backward"), 2, kToFloat}},
};

const FamilyRegistration<kFamilies> families;

}  // namespace
}  // namespace fatwood::kernels
