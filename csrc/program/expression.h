// Arithmetic on symbolic sizes, with Python's rules for division and mixed types.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <unordered_map>
#include <vector>

#include "csrc/base/scalar.h"
#include "csrc/storage/json.h"

namespace fatwood::program {

// A place among a run's tensors, or among its symbols.
using Slot = uint32_t;

// The symbols that a graph has defined so far.
class Symbols {
 public:
  Slot define(const std::string& name);
  std::optional<Slot> find(const std::string& name) const;
  const std::string& name(Slot slot) const { return names_[slot]; }
  size_t size() const { return names_.size(); }

 private:
  std::vector<std::string> names_;
  std::unordered_map<std::string, Slot> slots_;
};

class Expression {
 public:
  struct Function;

  Expression() = default;
  Expression(const storage::Json& json, const Symbols& symbols);

  // Throws on an overflow, and on a division by zero.
  Scalar evaluate(std::span<const Scalar> symbols) const;

  // Set if it is a bare symbol.
  std::optional<Slot> symbol() const { return symbol_; }

  void list_symbols(std::vector<Slot>& out) const;

 private:
  Scalar literal_;
  std::optional<Slot> symbol_;
  const Function* function_ = nullptr;
  std::vector<Expression> operands_;
};

// A valid expression as people write it, such as "2 * batch + 1".
std::string show_expression(const storage::Json& json);

}  // namespace fatwood::program
