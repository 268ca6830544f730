#include "csrc/libtorch/arguments.h"

#include <ATen/ScalarOps.h>
#include <ATen/core/jit_type.h>

#include "csrc/libtorch/tensors.h"

namespace fatwood::libtorch {
namespace {

using c10::TypeKind;
using files::FormatError;
using kernels::Argument;
using program::Operand;
using storage::shown;

const c10::TypePtr& inside(const c10::TypePtr& type) { return type->containedTypes().at(0); }

std::optional<c10::MemoryFormat> format_named(std::string_view name) {
  using enum c10::MemoryFormat;
  return name == "contiguous_format"  ? std::optional(Contiguous)
         : name == "preserve_format"  ? std::optional(Preserve)
         : name == "channels_last"    ? std::optional(ChannelsLast)
         : name == "channels_last_3d" ? std::optional(ChannelsLast3d)
                                      : std::nullopt;
}

// `real` tells apart the types that a schema otherwise has as integers, such as dtypes.
bool fits(const Operand& operand, const c10::TypePtr& real) {
  using enum Argument::Kind;
  const Argument& constant = operand.constant();
  const bool is_none = operand.kind() == Operand::Kind::kConstant && constant.is_none();
  const bool is_number = operand.kind() == Operand::Kind::kSize || constant.is_number();
  switch (real->kind()) {
    case TypeKind::OptionalType:
      return is_none || fits(operand, inside(real));
    case TypeKind::ListType:
      return operand.is_list() && std::ranges::all_of(operand.items(), [&](const Operand& item) {
               return fits(item, inside(real));
             });
    case TypeKind::TensorType:
      return operand.kind() == Operand::Kind::kValue || is_none || is_number ||
             constant.kind() == kComplex;
    case TypeKind::NumberType:
      return is_number || constant.kind() == kComplex;
    case TypeKind::FloatType:
      return is_number;
    case TypeKind::IntType:
    case TypeKind::SymIntType:
    case TypeKind::BoolType:
      return is_number && !(constant.is_number() && constant.number().is_real());
    case TypeKind::StringType:
      return constant.kind() == kText;
    case TypeKind::DeviceObjType:
      return operand.kind() == Operand::Kind::kMainDevice || constant.kind() == kDevice;
    case TypeKind::ScalarTypeType:
      return constant.kind() == kType;
    case TypeKind::LayoutType:
      return constant.kind() == kText && constant.text() == "strided";
    case TypeKind::MemoryFormatType:
      return constant.kind() == kText && format_named(constant.text());
    default:
      throw FormatError("A program cannot hold an argument of type " + real->str() + ".");
  }
}

c10::Scalar scalar_of(const Argument& argument) {
  if (argument.kind() == Argument::Kind::kComplex) {
    return c10::complex<double>(argument.complex().real, argument.complex().imaginary);
  }
  const Scalar number = argument.number();
  return number.is_real()   ? c10::Scalar(number.real())
         : number.is_bool() ? c10::Scalar(number.boolean())
                            : c10::Scalar(number.integer());
}

c10::IValue converted(const Argument& argument, const c10::TypePtr& type,
                      const c10::TypePtr& real) {
  switch (real->kind()) {
    case TypeKind::OptionalType:
      return argument.is_none() ? c10::IValue() : converted(argument, inside(type), inside(real));
    case TypeKind::ListType: {
      c10::impl::GenericList list(inside(type));
      list.reserve(argument.items().size());
      for (const Argument& item : argument.items()) {
        list.push_back(converted(item, inside(type), inside(real)));
      }
      return list;
    }
    case TypeKind::TensorType:
      return argument.is_tensor() ? to_torch(argument.tensor())
             : argument.is_none() ? at::Tensor()
                                  : at::native::wrapped_scalar_tensor(scalar_of(argument));
    case TypeKind::NumberType:
      return scalar_of(argument);
    case TypeKind::FloatType:
      return argument.real();
    case TypeKind::BoolType:
      return argument.boolean();
    case TypeKind::StringType:
      return std::string(argument.text());
    case TypeKind::DeviceObjType:
      return to_torch(argument.device());
    case TypeKind::ScalarTypeType:
      return to_torch(argument.type());
    case TypeKind::LayoutType:
      return c10::kStrided;
    case TypeKind::MemoryFormatType:
      return *format_named(argument.text());
    default:
      return argument.integer();
  }
}

}  // namespace

Parameter::Parameter(const c10::Argument& argument, const program::Node& node,
                     std::optional<size_t> index)
    : argument_(argument) {
  if (!index) {
    constant_ = *argument.default_value();
    return;
  }
  const Operand& operand = node.arguments[*index];
  if (!fits(operand, argument.real_type())) {
    throw FormatError("Its argument " + shown(argument.name()) + " is not of the type " +
                      argument.real_type()->str() + ".");
  }
  if (operand.kind() != Operand::Kind::kConstant) {
    index_ = index;
    return;
  }
  constant_ = converted(operand.constant(), argument.type(), argument.real_type());
  // A constant is shared by all runs.
  if (argument.alias_info() && argument.alias_info()->isWrite() && constant_.isTensor()) {
    throw FormatError("Its argument " + shown(argument.name()) +
                      " is not a tensor for the op to change.");
  }
}

c10::IValue Parameter::value_in(const kernels::Call& call) const {
  return index_ ? converted(call[*index_], argument_.type(), argument_.real_type()) : constant_;
}

std::vector<Parameter> parameters_of(const c10::FunctionSchema& schema, const program::Node& node) {
  std::vector<Parameter> parameters;
  size_t unused = node.positional + node.named.size();
  for (const c10::Argument& argument : schema.arguments()) {
    const auto named = std::ranges::find(
        node.named, argument.name(), [&](size_t index) { return node.op->parameters[index].name; });
    const auto index = parameters.size() < node.positional ? std::optional(parameters.size())
                       : named != node.named.end()         ? std::optional(*named)
                                                           : std::nullopt;
    if (!index && !argument.default_value()) {
      throw FormatError("It lacks the argument " + shown(argument.name()) + ".");
    }
    unused -= index.has_value();
    parameters.emplace_back(argument, node, index);
  }
  if (unused) {
    throw FormatError("It has arguments that the op does not take in this version of torch.");
  }
  return parameters;
}

}  // namespace fatwood::libtorch
