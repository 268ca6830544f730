// The errors of the runtime, and the checks that throw them.
#pragma once

#include <exception>
#include <initializer_list>
#include <ostream>
#include <string>

namespace fatwood {

// Python sees each of these as its own error of that name, and a plain one as a RuntimeError.
class Error : public std::exception {
 public:
  explicit Error(std::string message) : message_(std::move(message)) {}

  const char* what() const noexcept override { return message_.c_str(); }

  // Such as "in aten::mm (model.py:17)".
  void add_context(const std::string& context) { message_ += " (" + context + ")"; }

 private:
  std::string message_;
};

struct ValueError : Error {
  using Error::Error;
};

struct TypeError : Error {
  using Error::Error;
};

struct IndexError : Error {
  using Error::Error;
};

struct OutOfMemoryError : Error {
  using Error::Error;
};

// A reference to anything that can be printed. It keeps the code of each check small.
class Printable {
 public:
  Printable(const char* text);

  template <typename T>
  Printable(const T& value)
      : value_(&value),
        print_([](std::ostream& out, const void* held) { out << *static_cast<const T*>(held); }) {}

  void print(std::ostream& out) const { print_(out, value_); }

 private:
  const void* value_;
  void (*print_)(std::ostream&, const void*);
};

std::string concatenate(std::initializer_list<Printable> parts);

template <typename... Parts>
std::string str(const Parts&... parts) {
  return concatenate({parts...});
}

template <typename Kind>
[[noreturn, gnu::cold, gnu::noinline]] void fail(std::initializer_list<Printable> parts) {
  throw Kind(concatenate(parts));
}

}  // namespace fatwood

// The message's parts are evaluated only if the condition fails.
#define FATWOOD_CHECK_AS(Kind, condition, ...)                \
  (__builtin_expect(static_cast<bool>(condition), 1) ? void() \
                                                     : ::fatwood::fail<Kind>({__VA_ARGS__}))
#define FATWOOD_CHECK(...) FATWOOD_CHECK_AS(::fatwood::Error, __VA_ARGS__)
#define FATWOOD_CHECK_VALUE(...) FATWOOD_CHECK_AS(::fatwood::ValueError, __VA_ARGS__)
#define FATWOOD_CHECK_TYPE(...) FATWOOD_CHECK_AS(::fatwood::TypeError, __VA_ARGS__)
#define FATWOOD_CHECK_INDEX(...) FATWOOD_CHECK_AS(::fatwood::IndexError, __VA_ARGS__)
