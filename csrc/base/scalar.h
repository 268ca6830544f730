#pragma once

#include <concepts>
#include <cstdint>

#include "csrc/base/errors.h"

namespace fatwood {

// A number that remembers its kind, as Python's do.
class Scalar {
 public:
  Scalar() = default;
  Scalar(bool value) : kind_(Kind::kBool), integer_(value) {}
  Scalar(std::integral auto value) : integer_(value) {}
  Scalar(std::floating_point auto value) : kind_(Kind::kReal), real_(value) {}

  bool is_bool() const { return kind_ == Kind::kBool; }
  bool is_real() const { return kind_ == Kind::kReal; }

  double real() const { return is_real() ? real_ : integer_; }
  bool boolean() const { return real() != 0; }

  // Rounds towards 0.
  int64_t integer() const {
    FATWOOD_CHECK_VALUE(!is_real() || (-0x1p63 <= real_ && real_ < 0x1p63), "The number ", real_,
                        " does not fit in a 64-bit integer.");
    return is_real() ? static_cast<int64_t>(real_) : integer_;
  }

 private:
  enum class Kind : uint8_t { kInteger, kReal, kBool };

  Kind kind_ = Kind::kInteger;
  union {
    int64_t integer_ = 0;
    double real_;
  };
};

inline std::ostream& operator<<(std::ostream& out, Scalar number) {
  return number.is_real() ? out << number.real() : out << number.integer();
}

}  // namespace fatwood
