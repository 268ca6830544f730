// The types of tensors' elements.
#pragma once

#include <cstdint>
#include <initializer_list>
#include <span>
#include <string_view>

#include "csrc/base/errors.h"
#include "ops/math.h"
#include "ops/selection.h"

namespace fatwood {

// The core computes with the first ten, which are in the order of the C API's.
enum class Type : uint8_t {
  kFloat32,
  kFloat64,
  kFloat16,
  kBFloat16,
  kInt64,
  kInt32,
  kInt16,
  kInt8,
  kUInt8,
  kBool,
  kUInt16,
  kUInt32,
  kUInt64,
  kFloat8E4M3,
  kFloat8E5M2,
  kComplex64,
  kComplex128,
  kComplex32,
  kOther,  // One of a provider's own.
};

struct TypeFacts {
  Type type;
  uint8_t bytes;
  std::string_view name;  // As torch's Python has it.
  std::string_view code;  // As safetensors has it, if it can hold that type.
};

inline constexpr TypeFacts kTypeFacts[] = {
    {Type::kFloat32, 4, "float32", "F32"},
    {Type::kFloat64, 8, "float64", "F64"},
    {Type::kFloat16, 2, "float16", "F16"},
    {Type::kBFloat16, 2, "bfloat16", "BF16"},
    {Type::kInt64, 8, "int64", "I64"},
    {Type::kInt32, 4, "int32", "I32"},
    {Type::kInt16, 2, "int16", "I16"},
    {Type::kInt8, 1, "int8", "I8"},
    {Type::kUInt8, 1, "uint8", "U8"},
    {Type::kBool, 1, "bool", "BOOL"},
    {Type::kUInt16, 2, "uint16", "U16"},
    {Type::kUInt32, 4, "uint32", "U32"},
    {Type::kUInt64, 8, "uint64", "U64"},
    {Type::kFloat8E4M3, 1, "float8_e4m3fn", "F8_E4M3"},
    {Type::kFloat8E5M2, 1, "float8_e5m2", "F8_E5M2"},
    {Type::kComplex64, 8, "complex64", "C64"},
    {Type::kComplex128, 16, "complex128", ""},
    {Type::kComplex32, 4, "complex32", ""},
    {Type::kOther, 1, "an unknown type", ""},
};

constexpr const TypeFacts& facts_of(Type type) { return kTypeFacts[static_cast<size_t>(type)]; }
constexpr size_t bytes_of(Type type) { return facts_of(type).bytes; }
constexpr std::string_view name_of(Type type) { return facts_of(type).name; }

inline std::ostream& operator<<(std::ostream& out, Type type) { return out << name_of(type); }

// A set of types.
class Types {
 public:
  constexpr Types(std::initializer_list<Type> types) {
    for (const Type type : types) {
      bits_ |= 1u << static_cast<int>(type);
    }
  }

  constexpr bool has(Type type) const { return bits_ >> static_cast<int>(type) & 1; }
  constexpr Types operator|(Types other) const { return other.bits_ |= bits_, other; }

 private:
  uint32_t bits_ = 0;
};

inline constexpr Types kFloats{Type::kFloat32, Type::kFloat64, Type::kFloat16, Type::kBFloat16};
inline constexpr Types kIntegers{Type::kInt64, Type::kInt32, Type::kInt16, Type::kInt8,
                                 Type::kUInt8};
inline constexpr Types kComputed = kFloats | kIntegers | Types{Type::kBool};
inline constexpr Types kComplex{Type::kComplex64, Type::kComplex128, Type::kComplex32};
inline constexpr Types kEightBitFloats{Type::kFloat8E4M3, Type::kFloat8E5M2};

// Whether a copy keeps the kind of number: not from complex to real, from floating-point to
// integer, or to bool from another type.
constexpr bool can_cast(Type from, Type to) {
  const auto kind = [](Type type) {
    return kComplex.has(type) ? 3 : (kFloats | kEightBitFloats).has(type) ? 2 : type != Type::kBool;
  };
  return kind(from) <= kind(to);
}

// The 16-bit floats, as they lie in memory.
struct Float16 {
  Float16() = default;
  [[gnu::always_inline]] explicit Float16(float value) : bits(ops::to_float16(value)) {}
  [[gnu::always_inline]] operator float() const { return ops::from_float16(bits); }

  unsigned short bits;
};

struct BFloat16 {
  BFloat16() = default;
  [[gnu::always_inline]] explicit BFloat16(float value) : bits(ops::to_bfloat16(value)) {}
  [[gnu::always_inline]] operator float() const { return ops::from_bfloat16(bits); }

  unsigned short bits;
};

// For one that is not of kComputed, or that a core for one application has left out.
[[noreturn]] inline void refuse_type(Type type) {
  fail<TypeError>(
      {"The core cannot compute with ", type, ".", ops::kWantsAll ? "" : ops::kOtherPrograms});
}

// Calls `visit` with a value of the C++ type that holds an element of one of kComputed.
template <typename Visit>
[[gnu::always_inline]] inline decltype(auto) with_type(Type type, Visit&& visit) {
  switch (type) {
    case Type::kFloat32:
      return visit(float());
    case Type::kFloat64:
      return visit(double());
    case Type::kFloat16:
      if constexpr (ops::is_wanted("float16")) {
        return visit(Float16());
      }
      break;
    case Type::kBFloat16:
      if constexpr (ops::is_wanted("bfloat16")) {
        return visit(BFloat16());
      }
      break;
    case Type::kInt64:
      return visit(int64_t());
    case Type::kInt32:
      return visit(int32_t());
    case Type::kInt16:
      return visit(int16_t());
    case Type::kInt8:
      return visit(int8_t());
    case Type::kUInt8:
      return visit(uint8_t());
    case Type::kBool:
      return visit(bool());
    default:
      break;
  }
  refuse_type(type);
}

}  // namespace fatwood
