#pragma once

#include <ATen/core/function_schema.h>
#include <ATen/core/ivalue.h>

#include <vector>

#include "csrc/program/scope.h"

namespace fatwood::program {

// The state of one run.
struct Frame {
  c10::Device device;
  std::vector<at::Tensor> values;
  std::vector<c10::Scalar> symbols;
};

// One argument of a node, checked against the type that the op's schema gives it.
class Operand {
 public:
  explicit Operand(c10::IValue constant) : constant_(std::move(constant)) {}
  Operand(const storage::Json& json, const c10::Argument& argument, const Scope& scope);

  c10::IValue evaluate(const Frame& frame) const {
    return kind_ == Kind::kValue      ? frame.values[value_]
           : kind_ == Kind::kConstant ? constant_
                                      : compute(frame);
  }

  void list_values(std::vector<Slot>& out) const;
  void list_symbols(std::vector<Slot>& out) const;

 private:
  enum class Kind : uint8_t { kConstant, kValue, kSize, kList, kMainDevice };

  // `real` tells apart the types that `type` has as integers, such as dtypes.
  Operand(const storage::Json& json, const c10::TypePtr& type, const c10::TypePtr& real,
          const Scope& scope);
  void read_list(const storage::Json& json, const c10::TypePtr& real, const Scope& scope);
  void read_number(const storage::Json& json, const Scope& scope);
  c10::IValue compute(const Frame& frame) const;

  Kind kind_ = Kind::kConstant;
  Slot value_ = 0;
  c10::IValue constant_;
  c10::TypePtr type_;  // Of a size, or of a list's items.
  Expression size_;
  std::vector<Operand> items_;
};

}  // namespace fatwood::program
