// Lists of integers: shapes, strides and dimensions.
#pragma once

#include <iosfwd>

#include "csrc/base/small_vector.h"

namespace fatwood {

using Sizes = SmallVector<int64_t, 5>;

// A view of such a list.
class Ints : public std::span<const int64_t> {
 public:
  Ints() = default;
  Ints(const int64_t* first, size_t count) : span(first, count) {}
  Ints(std::initializer_list<int64_t> items) : span(items.begin(), items.size()) {}

  template <typename Items>
    requires std::is_convertible_v<decltype(std::data(std::declval<const Items&>())),
                                   const int64_t*>
  Ints(const Items& items) : span(std::data(items), std::size(items)) {}
};

inline bool operator==(Ints a, Ints b) { return std::ranges::equal(a, b); }

// Such as "[8, 32]".
std::ostream& operator<<(std::ostream& out, Ints numbers);

// Row-major, as torch gives them: a size of 0 counts as 1.
Sizes contiguous_strides(Ints sizes);

// The shape that both broadcast to. Throws if there is none.
Sizes broadcast(Ints a, Ints b);

// Whether broadcasting can stretch `sizes` to `target`.
bool expands_to(Ints sizes, Ints target);

// From 0, for a dimension that may count from the end. As in torch, a rank of 0 counts as 1.
int64_t dimension_of(int64_t dim, int64_t rank);

}  // namespace fatwood
