// What all functions of the C API share.
#pragma once

#include <algorithm>
#include <cstring>
#include <stdexcept>
#include <string>

#include "fatwood/status.h"

namespace fatwood::api {

// For a `catch (...)`. Keeps the message for fatwood_last_error.
fatwood_status status_of_exception() noexcept;

template <typename Function>
fatwood_status guarded(Function function) noexcept {
  try {
    function();
    return FATWOOD_OK;
  } catch (...) {
    return status_of_exception();
  }
}

template <typename T>
T* required(T* pointer, const char* name) {
  if (!pointer) {
    throw std::invalid_argument(std::string("The argument `") + name + "` is null.");
  }
  return pointer;
}

// Reads a struct that begins with its size, from a caller whose header may be older than ours.
template <typename Options>
Options read_options(const Options* given) {
  Options result{};
  if (given) {
    if (given->size < sizeof given->size || given->size > sizeof result) {
      throw std::invalid_argument(
          "The options' size is " + std::to_string(given->size) +
          ". Set it to the struct's sizeof, and use headers that are no newer than the library.");
    }
    std::memcpy(&result, given, given->size);
  }
  return result;
}

}  // namespace fatwood::api
