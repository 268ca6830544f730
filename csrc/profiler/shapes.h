// The sizes of an op's inputs, as words in a ring of their own. A tensor is its rank and then its
// sizes, and a list is minus its length and then its tensors. Anything else is 0.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>

#include "csrc/profiler/ring.h"

namespace fatwood::profiler {

inline constexpr size_t kShapeWordsPerEvent = 12;

// Where one op's words are.
struct ShapesPlace {
  uint64_t start : 48;
  uint64_t words : 16;  // Zero if none were recorded.

  // A node's shapes are part of its site, whose id it keeps here instead. Zero is none.
  uint32_t site() const { return words ? 0 : start; }
};

// JSON.
std::string describe_shapes(std::span<const int64_t> words);

// The same, or nothing if the words have been overwritten.
std::optional<std::string> describe_shapes(const Ring<int64_t>::Copy& ring, ShapesPlace place);

}  // namespace fatwood::profiler
