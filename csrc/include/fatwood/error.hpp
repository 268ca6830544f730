// The C++ API is inline code over the C API, so it suits any compiler and standard library. It
// needs C++17, and throws where the C API returns a failure.

#pragma once

#include <memory>
#include <stdexcept>

#include "fatwood/status.h"

namespace fatwood {

// The tag keeps its symbols apart from those of the class of that name inside libfatwood.so, which
// a program would otherwise replace with its own.
class [[gnu::abi_tag("api")]] Error : public std::runtime_error {
 public:
  Error(fatwood_status status, const char* message)
      : std::runtime_error(message), status_(status) {}

  fatwood_status status() const { return status_; }

 private:
  fatwood_status status_;
};

namespace detail {

inline void check(fatwood_status status) {
  if (status != FATWOOD_OK) {
    throw Error(status, fatwood_last_error());
  }
}

// Calls a function of the C API whose last argument receives its result.
template <typename Result, typename Function, typename... Arguments>
Result get(Function function, Arguments... arguments) {
  Result result{};
  check(function(arguments..., &result));
  return result;
}

template <typename T, void (*kFree)(T*)>
struct Free {
  void operator()(T* pointer) const { kFree(pointer); }
};

template <typename T, void (*kFree)(T*)>
using Handle = std::unique_ptr<T, Free<T, kFree>>;

}  // namespace detail
}  // namespace fatwood
