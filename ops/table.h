// The parts of ops/table.py and ops/formulas.py that C++ needs. Those say what each means.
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

// The one column that the core reads, for the ops that have it.
struct Layout {
  std::string_view name;
  std::string_view layout;
};

extern const Layout kLayouts[];
extern const size_t kLayoutCount;

// Applies a formula to `count` elements. An operand may be `out` itself, but may not overlap it in
// any other way. Unused ones may be null.
template <typename R>
using Loop = void(size_t count, R* out, const R* a, const R* b, const R* c, const R* d);

// The generated ops/formulas.h lists them.
struct Formula {
  std::string_view name;
  size_t arity;
  std::string_view text;
  Loop<float>* for_floats;
  Loop<double>* for_doubles;
};

// The text of ops/math.h.
extern const std::string_view kMathSource;

}  // namespace fatwood::ops
