// The columns of ops/table.py that C++ needs. That file says what each means.
#pragma once

#include <array>
#include <cstddef>
#include <string_view>

namespace fatwood::ops {

struct Row {
  std::string_view name;
  std::string_view refused;
  bool cuda_only;
  bool aliases;
  bool squeezes;
  std::array<std::string_view, 2> writes;
};

extern const Row kTable[];
extern const size_t kTableSize;

}  // namespace fatwood::ops
