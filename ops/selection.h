// What a core for one application keeps. csrc/library/selection.py writes the header that says so.
#pragma once

#include <initializer_list>
#include <string_view>

#if __has_include("fatwood_selection.h")
#include "fatwood_selection.h"
#endif

namespace fatwood::ops {

// For an op such as "aten::mm", for a formula of fused code such as "relu", for "double" in fused
// code, and for the types "float16", "bfloat16" and "float64". The compiler leaves out what is not
// wanted.
consteval bool is_wanted([[maybe_unused]] std::string_view name) {
#ifdef FATWOOD_WANTED
  for (const std::string_view wanted : {FATWOOD_WANTED}) {
    if (wanted == name) {
      return true;
    }
  }
  return false;
#else
  return true;
#endif
}

inline constexpr bool kWantsAll = is_wanted("");

// Ends the message for what was left out.
inline constexpr char kOtherPrograms[] =
    " This library was built for other programs. Add this one to its `programs`.";

}  // namespace fatwood::ops
