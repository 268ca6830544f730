// The types in which torch gives results, and those in which the kernels compute them.
#pragma once

#include "csrc/kernels/argument.h"

namespace fatwood::kernels {

// Of tensors and numbers. As in torch, a tensor with no dimensions counts for less than one that
// has some, and a number for less still.
Type common_type(std::span<const Argument> operands);

// The type that the argument names, or `usual` if it is none.
Type type_or(const Argument& argument, Type usual);

// float32, float64 or int64: the first that holds every value of the type.
constexpr Type wide_type(Type type) {
  return type == Type::kFloat64 ? type : kFloats.has(type) ? Type::kFloat32 : Type::kInt64;
}

// Calls `visit` with a value of that wide type.
template <typename Visit>
decltype(auto) with_wide_type(Type type, Visit&& visit) {
  return wide_type(type) == Type::kFloat32 ? visit(float())
         : type == Type::kFloat64          ? visit(double())
                                           : visit(int64_t());
}

}  // namespace fatwood::kernels
