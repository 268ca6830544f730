// Makes kernels from loops, with torch's rules for types, shapes and strides.
#pragma once

#include <utility>

#include "csrc/kernels/registry.h"
#include "csrc/kernels/tensors/elementwise.h"

namespace fatwood::kernels {

enum Rule : uint8_t {
  kToFloat = 1,     // Integers and bools become float32.
  kToBool = 2,      // The result is bool.
  kNoBool = 4,      // The common type must not be bool.
  kExact = 8,       // A lone number is not rounded to the common type first.
  kExactReal = 16,  // The same, but only if that is a floating-point type.
};

struct Function {
  Loops loops;
  uint8_t inputs = 1;  // So many operands decide the type. The others are parameters, like alpha.
  uint8_t rules = 0;
};

// In place, the result is the call's first argument.
void evaluate(Call& call, bool is_in_place, const Function& function,
              std::span<const Argument> operands);

inline void evaluate(Call& call, bool is_in_place, const Function& function,
                     std::initializer_list<Argument> operands) {
  evaluate(call, is_in_place, function, std::span(operands.begin(), operands.size()));
}

// The shape that the tensors among them broadcast to.
Sizes common_shape(std::span<const Argument> operands);

// Ops that differ only in name and in whether they work in place.
struct Family {
  std::string_view ops;  // Such as "mul.Tensor mul_.Tensor".
  size_t arguments;
  Function function;  // Its operands are the arguments, in their order.

  // Or else, for those that choose their function or their operands:
  void (*kernel)(Call& call, bool is_in_place) = nullptr;
  Types types = kComputed;
};

// Removes the first op of such a list, and gives its name without "aten::".
constexpr std::string_view take_op(std::string_view& ops) {
  const std::string_view op = ops.substr(0, ops.find(' '));
  ops.remove_prefix(std::min(op.size() + 1, ops.size()));
  return op;
}

consteval bool is_wanted(const Family& family) {
  for (std::string_view rest = family.ops; !rest.empty();) {
    const std::string_view op = take_op(rest);
    char name[64] = "aten::";
    std::ranges::copy(op, name + 6);
    if (ops::is_wanted(name)) {
      return true;
    }
  }
  return false;
}

void add_rows(const Family& family, Kernel* with_result, Kernel* in_place);
bool run_family(const Family& family, Call& call, bool is_in_place);

// A source file has one at namespace scope, after its constexpr array of families.
template <const auto& kFamilies>
struct FamilyRegistration {
  FamilyRegistration() { add(std::make_index_sequence<std::size(kFamilies)>()); }

 private:
  // A copy, so that nothing refers to the other families.
  template <size_t kIndex>
  static constexpr Family kOne = kFamilies[kIndex];

  template <size_t kIndex, bool kIsInPlace>
  static bool kernel(Call& call) {
    return run_family(kOne<kIndex>, call, kIsInPlace);
  }

  template <size_t kIndex>
  static void add_if_wanted() {
    if constexpr (is_wanted(kFamilies[kIndex])) {
      add_rows(kOne<kIndex>, kernel<kIndex, false>, kernel<kIndex, true>);
    }
  }

  template <size_t... kIndices>
  static void add(std::index_sequence<kIndices...>) {
    (add_if_wanted<kIndices>(), ...);
  }
};

}  // namespace fatwood::kernels
