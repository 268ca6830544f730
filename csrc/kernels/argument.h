#pragma once

#include <span>
#include <string_view>

#include "csrc/base/scalar.h"
#include "csrc/base/tensor.h"

namespace fatwood::kernels {

// One argument of a call. It owns nothing. A file may be wrong, so each accessor checks its kind.
class Argument {
 public:
  struct Complex {
    double real, imaginary;
  };

  // A layout or a memory format is text, such as "channels_last". A graph may give a number where
  // the op takes a tensor, as in add.Tensor(x, 2).
  enum class Kind : uint8_t { kNone, kTensor, kNumber, kList, kText, kType, kDevice, kComplex };

  Argument() : tensor_() {}
  Argument(const Tensor* tensor)
      : kind_(tensor->defined() ? Kind::kTensor : Kind::kNone), tensor_(tensor) {}
  Argument(Scalar number) : kind_(Kind::kNumber), number_(number) {}
  Argument(std::span<const Argument> items)
      : kind_(Kind::kList), list_{items.data(), items.size()} {}
  Argument(std::string_view text) : kind_(Kind::kText), text_(text) {}
  Argument(Type type) : kind_(Kind::kType), type_(type) {}
  Argument(Device device) : kind_(Kind::kDevice), device_(device) {}
  Argument(Complex number) : kind_(Kind::kComplex), complex_(number) {}

  Kind kind() const { return kind_; }
  bool is_none() const { return kind_ == Kind::kNone; }
  bool is_tensor() const { return kind_ == Kind::kTensor; }
  bool is_number() const { return kind_ == Kind::kNumber; }
  bool is_list() const { return kind_ == Kind::kList; }

  const Tensor& tensor() const { return expect(Kind::kTensor), *tensor_; }
  const Tensor* optional_tensor() const { return is_none() ? nullptr : &tensor(); }
  Scalar number() const { return expect(Kind::kNumber), number_; }
  int64_t integer() const { return number().integer(); }
  double real() const { return number().real(); }
  bool boolean() const { return number().boolean(); }
  std::string_view text() const { return expect(Kind::kText), text_; }
  Type type() const { return expect(Kind::kType), type_; }
  Device device() const { return expect(Kind::kDevice), device_; }
  Complex complex() const { return expect(Kind::kComplex), complex_; }

  std::span<const Argument> items() const {
    return expect(Kind::kList), std::span(list_.first, list_.count);
  }

  Sizes integers() const;

 private:
  struct List {
    const Argument* first;
    size_t count;
  };

  void expect(Kind kind) const {
    if (kind_ != kind) [[unlikely]] {
      refuse(kind);
    }
  }

  [[noreturn]] void refuse(Kind wanted) const;

  Kind kind_ = Kind::kNone;
  union {
    const Tensor* tensor_;
    Scalar number_;
    List list_;
    std::string_view text_;
    Type type_;
    Device device_;
    Complex complex_;
  };
};

}  // namespace fatwood::kernels
