#include "csrc/kernels/tensors/promotion.h"

namespace fatwood::kernels {
namespace {

constexpr Type kNone = Type::kOther;

int kind_of(Type type) {
  return type == kNone ? 0 : type == Type::kBool ? 1 : kFloats.has(type) ? 3 : 2;
}

Type promoted(Type a, Type b) {
  if (a == b || kind_of(a) != kind_of(b)) {
    return kind_of(a) > kind_of(b) ? a : b;
  }
  if (bytes_of(a) != bytes_of(b)) {
    return bytes_of(a) > bytes_of(b) ? a : b;
  }
  return kFloats.has(a) ? Type::kFloat32 : Type::kInt16;  // Neither holds the other's values.
}

}  // namespace

Type common_type(std::span<const Argument> operands) {
  Type by_weight[] = {kNone, kNone, kNone};
  for (const Argument& operand : operands) {
    if (operand.is_tensor()) {
      Type& type = by_weight[operand.tensor().dim() == 0];
      type = promoted(type, operand.tensor().type());
    } else {
      const Scalar number = operand.number();
      by_weight[2] = promoted(by_weight[2], number.is_real()   ? Type::kFloat32
                                            : number.is_bool() ? Type::kBool
                                                               : Type::kInt64);
    }
  }
  return *std::ranges::max_element(by_weight, {}, kind_of);
}

Type type_or(const Argument& argument, Type usual) {
  const Type type = argument.is_none() ? usual : argument.type();
  FATWOOD_CHECK_TYPE(type == usual || kComputed.has(type), "The core cannot compute with ", type,
                     ".");
  return type;
}

}  // namespace fatwood::kernels
