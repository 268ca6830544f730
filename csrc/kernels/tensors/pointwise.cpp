#include "csrc/kernels/tensors/pointwise.h"

#include <forward_list>

#include "csrc/base/copy.h"
#include "csrc/kernels/tensors/layouts.h"
#include "csrc/kernels/tensors/promotion.h"

namespace fatwood::kernels {
namespace {

// Torch converts each input to the common type, which may lose more than the wide type would.
bool needs_rounding(const Argument& input, Type type, uint8_t rules) {
  const Tensor* const tensor = input.is_tensor() ? &input.tensor() : nullptr;
  const bool is_exact = rules & kExact || (rules & kExactReal && kFloats.has(type));
  return type != wide_type(type) && !(tensor && tensor->type() == type) &&
         !(is_exact && (!tensor || tensor->dim() == 0));
}

Types types_of(const Family& family) {
  const Function& function = family.function;
  if (family.kernel || function.rules & kToFloat) {
    return family.types;
  }
  const Types integers = function.rules & kNoBool ? kIntegers : kIntegers | Types{Type::kBool};
  if (function.loops.floats && function.loops.integers) {
    return function.inputs > 1 ? kComputed : kFloats | integers;
  }
  return function.loops.floats ? kFloats : integers;
}

}  // namespace

Sizes common_shape(std::span<const Argument> operands) {
  Sizes sizes;
  for (const Argument& operand : operands) {
    if (operand.is_tensor() && operand.tensor().sizes() != Ints(sizes)) {
      sizes = broadcast(sizes, operand.tensor().sizes());
    }
  }
  return sizes;
}

void evaluate(Call& call, bool is_in_place, const Function& function,
              std::span<const Argument> operands) {
  const std::span<const Argument> inputs = operands.first(function.inputs);
  Type type = common_type(inputs);
  type = function.rules & kToFloat && !kFloats.has(type) ? Type::kFloat32 : type;
  FATWOOD_CHECK_TYPE(!(function.rules & kNoBool) || type != Type::kBool,
                     "This op cannot compute with bool.");
  const Type result_type = function.rules & kToBool ? Type::kBool : type;

  SmallVector<Argument, 4> converted(operands);
  std::forward_list<Tensor> rounded;
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (needs_rounding(inputs[i], type, function.rules)) {
      converted[i] =
          &rounded.emplace_front(inputs[i].is_tensor() ? contiguous(inputs[i].tensor(), type)
                                                       : full({}, inputs[i].number(), type));
    }
  }
  if (is_in_place) {
    const Tensor& target = writable(call[0].tensor());
    FATWOOD_CHECK_TYPE(can_cast(result_type, target.type()), "A result of type ", result_type,
                       " cannot be stored in a tensor of ", target.type(), ".");
    return apply(function.loops, type, target, converted);
  }
  const Sizes sizes = common_shape(inputs);
  apply(function.loops, type, call.make(0, sizes, result_type, strides_following(sizes, inputs)),
        converted);
}

bool run_family(const Family& family, Call& call, bool is_in_place) {
  family.kernel ? family.kernel(call, is_in_place)
                : evaluate(call, is_in_place, family.function, call.arguments());
  return true;
}

void add_rows(const Family& family, Kernel* with_result, Kernel* in_place) {
  static auto* const names = new std::forward_list<std::string>;  // As lasting as the registry.
  for (std::string_view rest = family.ops; !rest.empty();) {
    const std::string_view op = take_op(rest), base = op.substr(0, op.find('.'));
    const bool is_in_place = base.ends_with('_') && (!base.starts_with("__") || base[2] == 'i');
    add_row({names->emplace_front("aten::").append(op), family.arguments, types_of(family),
             is_in_place ? in_place : with_result});
  }
}

}  // namespace fatwood::kernels
