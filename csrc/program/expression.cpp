#include "csrc/program/expression.h"

#include <algorithm>
#include <cmath>
#include <functional>

#include "csrc/files/errors.h"
#include "csrc/files/text.h"

namespace fatwood::program {

using files::FormatError;
using storage::Json;
using storage::shown;

// Has one of the two forms. A binary one folds any number of operands from the left.
struct Expression::Function {
  std::string_view name;
  int precedence;  // Of an operator that stands between its operands. Otherwise 0.
  Scalar (*binary)(const Scalar&, const Scalar&);
  Scalar (*unary)(const Scalar&) = nullptr;
};

namespace {

bool are_whole(const Scalar& a, const Scalar& b) { return !a.is_real() && !b.is_real(); }

void check_range(bool overflowed) {
  FATWOOD_CHECK_VALUE(!overflowed, "A size that the program computes does not fit in 64 bits.");
}

Scalar whole(double value) {
  check_range(!(std::abs(value) < 0x1p63));
  return static_cast<int64_t>(value);
}

Scalar add(const Scalar& a, const Scalar& b) {
  if (!are_whole(a, b)) {
    return a.real() + b.real();
  }
  int64_t sum;
  check_range(__builtin_add_overflow(a.integer(), b.integer(), &sum));
  return sum;
}

Scalar multiply(const Scalar& a, const Scalar& b) {
  if (!are_whole(a, b)) {
    return a.real() * b.real();
  }
  int64_t product;
  check_range(__builtin_mul_overflow(a.integer(), b.integer(), &product));
  return product;
}

// As in C++ and not in Python, since torch's own gradients divide by counts that may be 0.
Scalar divide(const Scalar& a, const Scalar& b) { return a.real() / b.real(); }

Scalar floor_divide(const Scalar& a, const Scalar& b) {
  FATWOOD_CHECK_VALUE(b.real() != 0, "The program divides by a size that is 0. Change the ",
                      "inputs, or export the model with such an example.");
  const double quotient = divide(a, b).real();
  if (!are_whole(a, b)) {
    return std::floor(quotient);
  }
  const int64_t x = a.integer(), y = b.integer();
  check_range(x == INT64_MIN && y == -1);
  return x / y - (x % y != 0 && (x < 0) != (y < 0));
}

Scalar modulo(const Scalar& a, const Scalar& b) {
  return add(a, multiply(multiply(floor_divide(a, b), b), -1));
}

Scalar power(const Scalar& a, const Scalar& b) {
  const double real = std::pow(a.real(), b.real());
  if (!are_whole(a, b) || b.integer() < 0) {
    return real;
  }
  if (b.integer() >= 64) {  // Only the powers of 0, 1 and -1 fit.
    return whole(real);
  }
  Scalar result = 1;
  for (int64_t i = 0; i < b.integer(); ++i) {
    result = multiply(result, a);
  }
  return result;
}

template <template <typename> typename Test>
Scalar compare(const Scalar& a, const Scalar& b) {
  return are_whole(a, b) ? Test<int64_t>()(a.integer(), b.integer())
                         : Test<double>()(a.real(), b.real());
}

template <template <typename> typename Test>
Scalar choose(const Scalar& a, const Scalar& b) {
  return compare<Test>(a, b).boolean() ? a : b;
}

template <double (*kRound)(double)>
Scalar rounded(const Scalar& a) {
  return !a.is_real() ? Scalar(a.integer()) : whole(kRound(a.real()));
}

constexpr Expression::Function kFunctions[] = {
    {"or", 1, compare<std::logical_or>},
    {"and", 2, compare<std::logical_and>},
    {"==", 3, compare<std::equal_to>},
    {"!=", 3, compare<std::not_equal_to>},
    {"<", 3, compare<std::less>},
    {"<=", 3, compare<std::less_equal>},
    {">", 3, compare<std::greater>},
    {">=", 3, compare<std::greater_equal>},
    {"+", 4, add},
    {"*", 5, multiply},
    {"/", 5, divide},
    {"//", 5, floor_divide},
    {"%", 5, modulo},
    {"pow", 0, power},
    {"min", 0, choose<std::less>},
    {"max", 0, choose<std::greater>},
    {"not", 0, nullptr, [](const Scalar& a) -> Scalar { return !a.boolean(); }},
    {"float", 0, nullptr, [](const Scalar& a) -> Scalar { return a.real(); }},
    {"sqrt", 0, nullptr, [](const Scalar& a) -> Scalar { return std::sqrt(a.real()); }},
    {"log2", 0, nullptr, [](const Scalar& a) -> Scalar { return std::log2(a.real()); }},
    {"floor", 0, nullptr, rounded<std::floor>},
    {"ceil", 0, nullptr, rounded<std::ceil>},
    {"trunc", 0, nullptr, rounded<std::trunc>},
    {"round", 0, nullptr, rounded<std::nearbyint>},
};

const Expression::Function& function_of(const Json& json) {
  const Json::Array& items = json.array();
  if (items.empty()) {
    json.refuse("an expression");
  }
  const auto* found = std::ranges::find(kFunctions, items[0].text(), &Expression::Function::name);
  if (found == std::end(kFunctions)) {
    throw FormatError("It has the unknown function " + shown(items[0].text()) + ".");
  }
  if (found->unary ? items.size() != 2 : items.size() < 3) {
    json.refuse("a call with the right number of operands");
  }
  return *found;
}

std::string show(const Json& json, int outer_precedence) {
  if (!json.is<Json::Array>()) {
    return json.is<std::string>() ? files::printable(json.text()) : json.dump();
  }
  const Expression::Function& function = function_of(json);
  const std::string name(function.name);
  std::string text;
  for (const Json& operand : std::span(json.array()).subspan(1)) {
    text += text.empty() ? "" : function.precedence ? " " + name + " " : ", ";
    text += show(operand, function.precedence);
  }
  if (!function.precedence) {
    return name + "(" + text + ")";
  }
  return function.precedence <= outer_precedence ? "(" + text + ")" : text;
}

}  // namespace

Slot Symbols::define(const std::string& name) {
  if (!slots_.emplace(name, names_.size()).second) {
    throw FormatError("It defines the symbol " + shown(name) + " twice.");
  }
  names_.push_back(name);
  return names_.size() - 1;
}

std::optional<Slot> Symbols::find(const std::string& name) const {
  const auto found = slots_.find(name);
  return found == slots_.end() ? std::nullopt : std::optional(found->second);
}

Expression::Expression(const Json& json, const Symbols& symbols) {
  if (json.is<Json::Array>()) {
    function_ = &function_of(json);
    for (const Json& operand : std::span(json.array()).subspan(1)) {
      operands_.emplace_back(operand, symbols);
    }
  } else if (json.is<std::string>()) {
    symbol_ = symbols.find(json.text());
    if (!symbol_) {
      throw FormatError("It uses the symbol " + shown(json.text()) + " before it defines it.");
    }
  } else if (json.is<bool>()) {
    literal_ = json.boolean();
  } else {
    literal_ = json.is_real() ? Scalar(json.real()) : Scalar(json.integer());
  }
}

Scalar Expression::evaluate(std::span<const Scalar> symbols) const {
  if (!function_) {
    return symbol_ ? symbols[*symbol_] : literal_;
  }
  Scalar result = operands_[0].evaluate(symbols);
  for (size_t i = 1; i < operands_.size(); ++i) {
    result = function_->binary(result, operands_[i].evaluate(symbols));
  }
  return function_->unary ? function_->unary(result) : result;
}

void Expression::list_symbols(std::vector<Slot>& out) const {
  if (symbol_) {
    out.push_back(*symbol_);
  }
  for (const Expression& operand : operands_) {
    operand.list_symbols(out);
  }
}

std::string show_expression(const Json& json) { return show(json, 0); }

}  // namespace fatwood::program
