#include "csrc/storage/types.h"

#include "csrc/files/errors.h"
#include "csrc/storage/json.h"

namespace fatwood::storage {
namespace {

struct Row {
  at::ScalarType type;
  std::string_view name;
  std::string_view code;
};

constexpr Row kTypes[] = {
    {at::kFloat, "float32", "F32"},
    {at::kLong, "int64", "I64"},
    {at::kBool, "bool", "BOOL"},
    {at::kDouble, "float64", "F64"},
    {at::kHalf, "float16", "F16"},
    {at::kBFloat16, "bfloat16", "BF16"},
    {at::kInt, "int32", "I32"},
    {at::kShort, "int16", "I16"},
    {at::kChar, "int8", "I8"},
    {at::kByte, "uint8", "U8"},
    {at::kUInt16, "uint16", "U16"},
    {at::kUInt32, "uint32", "U32"},
    {at::kUInt64, "uint64", "U64"},
    {at::kFloat8_e4m3fn, "float8_e4m3fn", "F8_E4M3"},
    {at::kFloat8_e5m2, "float8_e5m2", "F8_E5M2"},
    {at::kComplexFloat, "complex64", "C64"},
    {at::kComplexDouble, "complex128", ""},
    {at::kComplexHalf, "complex32", ""},
};

template <typename T>
const Row* find(T Row::* column, T wanted) {
  for (const Row& row : kTypes) {
    if (row.*column == wanted) {
      return &row;
    }
  }
  return nullptr;
}

at::ScalarType type_with(std::string_view Row::* column, std::string_view text) {
  const Row* row = text.empty() ? nullptr : find(column, text);
  if (!row) {
    throw files::FormatError("It has the unknown type " + shown(text) + ".");
  }
  return row->type;
}

}  // namespace

at::ScalarType type_named(std::string_view name) { return type_with(&Row::name, name); }
at::ScalarType type_with_code(std::string_view code) { return type_with(&Row::code, code); }

std::string type_name(at::ScalarType type) {
  const Row* row = find(&Row::type, type);
  return row ? std::string(row->name) : c10::toString(type);
}

std::string_view type_code(at::ScalarType type) {
  const Row* row = find(&Row::type, type);
  return row ? row->code : "";
}

std::string describe(at::ScalarType type, at::IntArrayRef shape) {
  return c10::str(type_name(type), shape);
}

}  // namespace fatwood::storage
