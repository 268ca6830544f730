#pragma once

#include <vector>

#include "csrc/kernels/argument.h"
#include "csrc/program/scope.h"

namespace fatwood::program {

// The state of one run.
struct Frame {
  Device device;
  TensorList values;
  std::vector<Scalar> symbols;
};

// One argument of a node, as the graph gives it.
class Operand {
 public:
  enum class Kind : uint8_t { kConstant, kValue, kSize, kList, kMainDevice };

  Operand(const storage::Json& json, const Scope& scope);

  // The result refers to the frame, and to the `room()` places that it takes from `spare`.
  kernels::Argument evaluate(const Frame& frame, kernels::Argument*& spare) const {
    return kind_ == Kind::kValue      ? kernels::Argument(&frame.values[value_])
           : kind_ == Kind::kConstant ? constant_
                                      : compute(frame, spare);
  }

  size_t room() const;

  Kind kind() const { return kind_; }
  const kernels::Argument& constant() const { return constant_; }  // None for the other kinds.
  const std::vector<Operand>& items() const { return items_; }     // Of any list.
  bool is_list() const { return kind_ == Kind::kList || constant_.is_list(); }

  void list_values(std::vector<Slot>& out) const;
  void list_symbols(std::vector<Slot>& out) const;

 private:
  void read_list(const storage::Json& json, const Scope& scope);
  void read_tagged(const storage::Json& json, const Scope& scope);
  void keep_text(const std::string& text);
  kernels::Argument compute(const Frame& frame, kernels::Argument*& spare) const;

  Kind kind_ = Kind::kConstant;
  Slot value_ = 0;
  kernels::Argument constant_;
  std::shared_ptr<const void> kept_;  // What the constant refers to.
  Expression size_;
  std::vector<Operand> items_;
};

}  // namespace fatwood::program
