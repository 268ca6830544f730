// What the files of the recording library share.
#pragma once

#include <c10/util/StringUtil.h>

#include <cstdint>
#include <string>

namespace recorder {

void add_to_log(const std::string& line);

template <typename... Words>
void note(const Words&... words) {
  add_to_log(c10::str(words..., "\n"));
}

inline uintptr_t number(const void* handle) { return reinterpret_cast<uintptr_t>(handle); }

}  // namespace recorder
