#include "csrc/program/operand.h"

#include <ATen/ScalarOps.h>
#include <ATen/core/jit_type.h>

#include <algorithm>

#include "csrc/storage/types.h"

namespace fatwood::program {
namespace {

using c10::TypeKind;
using storage::Json;

// The one field of an object such as {"dtype": "float32"}.
const Json& tagged(const Json& json, std::string_view tag) {
  const Json& content = json[tag];
  json.allow_keys({tag});
  return content;
}

template <typename T>
T one_of(const Json& name, std::initializer_list<std::pair<std::string_view, T>> choices) {
  std::string names;
  for (const auto& [each, value] : choices) {
    if (each == name.text()) {
      return value;
    }
    names += (names.empty() ? "" : " or ") + std::string(each);
  }
  name.refuse(names);
}

c10::IValue convert(const c10::Scalar& number, TypeKind kind) {
  switch (kind) {
    case TypeKind::TensorType:
      return at::native::wrapped_scalar_tensor(number);
    case TypeKind::IntType:
    case TypeKind::SymIntType:
      return number.toLong();
    case TypeKind::FloatType:
      return number.toDouble();
    case TypeKind::BoolType:
      return number.toBool();
    default:
      return number;
  }
}

c10::TypePtr inside(const c10::TypePtr& type) { return type->containedTypes().at(0); }

}  // namespace

Operand::Operand(const Json& json, const c10::Argument& argument, const Scope& scope)
    : Operand(json, argument.type(), argument.real_type(), scope) {
  // A constant is shared by all runs.
  if (argument.alias_info() && argument.alias_info()->isWrite() && constant_.isTensor()) {
    json.refuse("a tensor for the op to change");
  }
}

Operand::Operand(const Json& json, const c10::TypePtr& type, const c10::TypePtr& real,
                 const Scope& scope)
    : type_(type) {
  switch (real->kind()) {
    case TypeKind::OptionalType:
      if (!json.is_null()) {
        *this = Operand(json, inside(type), inside(real), scope);
      }
      return;
    case TypeKind::ListType:
      read_list(json, real, scope);
      return;
    case TypeKind::TensorType:
      if (json.find("value")) {
        kind_ = Kind::kValue;
        value_ = scope.value(tagged(json, "value"));
      } else if (json.is_null()) {
        constant_ = at::Tensor();
      } else {
        read_number(json, scope);
      }
      return;
    case TypeKind::IntType:
    case TypeKind::SymIntType:
    case TypeKind::FloatType:
    case TypeKind::BoolType:
    case TypeKind::NumberType:
      read_number(json, scope);
      return;
    case TypeKind::StringType:
      constant_ = json.text();
      return;
    case TypeKind::DeviceObjType:
      constant_ = c10::Device(c10::kCPU);
      kind_ = one_of<Kind>(tagged(json, "device"),
                           {{"main", Kind::kMainDevice}, {"host", Kind::kConstant}});
      return;
    case TypeKind::ScalarTypeType:
      constant_ = storage::type_named(tagged(json, "dtype").text());
      return;
    case TypeKind::LayoutType:
      constant_ = one_of<c10::Layout>(tagged(json, "layout"), {{"strided", c10::kStrided}});
      return;
    case TypeKind::MemoryFormatType:
      using Format = c10::MemoryFormat;
      constant_ = one_of<Format>(tagged(json, "memory_format"),
                                 {{"contiguous_format", Format::Contiguous},
                                  {"preserve_format", Format::Preserve},
                                  {"channels_last", Format::ChannelsLast},
                                  {"channels_last_3d", Format::ChannelsLast3d}});
      return;
    default:
      throw files::FormatError("A program cannot hold an argument of type " + real->str() + ".");
  }
}

void Operand::read_list(const Json& json, const c10::TypePtr& real, const Scope& scope) {
  kind_ = Kind::kList;
  type_ = inside(type_);
  for (const Json& item : json.array()) {
    items_.push_back(Operand(item, type_, inside(real), scope));
  }
  if (std::ranges::count(items_, Kind::kConstant, &Operand::kind_) == std::ssize(items_)) {
    *this = Operand(compute({c10::kCPU, {}, {}}));
  }
}

void Operand::read_number(const Json& json, const Scope& scope) {
  const TypeKind kind = type_->kind();
  const bool takes_any = kind == TypeKind::TensorType || kind == TypeKind::NumberType;
  if (json.find("size")) {
    kind_ = Kind::kSize;
    size_ = Expression(tagged(json, "size"), scope.symbols);
  } else if (takes_any && json.find("complex")) {
    const Json::Array& parts = tagged(json, "complex").array();
    if (parts.size() != 2) {
      json.refuse("a real and an imaginary part");
    }
    constant_ = convert(c10::complex<double>(parts[0].real(), parts[1].real()), kind);
  } else if (json.is<bool>()) {
    constant_ = convert(json.boolean(), kind);
  } else if (json.is_real() && (takes_any || kind == TypeKind::FloatType)) {
    constant_ = convert(json.real(), kind);
  } else if (json.is<int64_t>()) {
    constant_ = convert(json.integer(), kind);
  } else {
    json.refuse("an argument of type " + type_->str());
  }
}

c10::IValue Operand::compute(const Frame& frame) const {
  if (kind_ == Kind::kMainDevice) {
    return frame.device;
  }
  if (kind_ == Kind::kSize) {
    return convert(size_.evaluate(frame.symbols), type_->kind());
  }
  c10::impl::GenericList list(type_);
  list.reserve(items_.size());
  for (const Operand& item : items_) {
    list.push_back(item.evaluate(frame));
  }
  return list;
}

void Operand::list_values(std::vector<Slot>& out) const {
  if (kind_ == Kind::kValue) {
    out.push_back(value_);
  }
  for (const Operand& item : items_) {
    item.list_values(out);
  }
}

void Operand::list_symbols(std::vector<Slot>& out) const {
  size_.list_symbols(out);
  for (const Operand& item : items_) {
    item.list_symbols(out);
  }
}

}  // namespace fatwood::program
