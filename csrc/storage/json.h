// A JSON value whose accessors throw FormatError, so that a reader checks a file by reading it.
// Only json.cpp includes the parser, whose header is slow to compile.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

namespace fatwood::storage {

class Json {
 public:
  using Array = std::vector<Json>;
  using Object = std::vector<std::pair<std::string, Json>>;

  static constexpr size_t kMaxDepth = 128;

  Json() = default;
  Json(bool value) : data_(value) {}
  Json(int64_t value) : data_(value) {}
  Json(double value);  // One that is not finite becomes {"float": "inf"}, or the like.
  Json(const char* value) : data_(std::string(value)) {}
  Json(std::string value) : data_(std::move(value)) {}
  Json(Array value) : data_(std::move(value)) {}
  Json(Object value) : data_(std::move(value)) {}

  static Json parse(std::string_view text);
  std::string dump() const;

  template <typename T>
  bool is() const {
    return std::holds_alternative<T>(data_);
  }
  bool is_null() const { return is<std::monostate>(); }
  bool is_real() const { return is<double>() || find("float"); }

  bool boolean() const;
  int64_t integer() const;
  int64_t count() const;  // An integer that is not negative.
  double real() const;    // Also takes an integer.
  const std::string& text() const;
  const Array& array() const;
  const Object& object() const;
  Array& array() { return const_cast<Array&>(std::as_const(*this).array()); }
  Object& object() { return const_cast<Object&>(std::as_const(*this).object()); }

  // Null unless this is an object with that key.
  const Json* find(std::string_view key) const;
  const Json& operator[](std::string_view key) const;
  Json& operator[](std::string_view key) { return const_cast<Json&>(std::as_const(*this)[key]); }
  bool flag(std::string_view key) const { return find(key) && (*this)[key].boolean(); }

  // Refuses other keys, since to ignore one could change what a file means.
  void allow_keys(std::initializer_list<std::string_view> keys) const;

  [[noreturn]] void refuse(std::string_view expected) const;

 private:
  template <typename T>
  const T& as(const char* expected) const;
  void dump(std::string& out) const;

  std::variant<std::monostate, bool, int64_t, double, std::string, Array, Object> data_;
};

// A name from a file, as messages show it.
std::string shown(std::string_view name);

}  // namespace fatwood::storage
