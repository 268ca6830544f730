#include "csrc/base/sizes.h"

#include "csrc/base/errors.h"

namespace fatwood {

std::ostream& operator<<(std::ostream& out, Ints numbers) {
  out << '[';
  for (size_t i = 0; i < numbers.size(); ++i) {
    out << (i ? ", " : "") << numbers[i];
  }
  return out << ']';
}

Sizes contiguous_strides(Ints sizes) {
  Sizes strides(sizes.size());
  int64_t stride = 1;
  for (size_t dim = sizes.size(); dim-- > 0;) {
    strides[dim] = stride;
    FATWOOD_CHECK(!__builtin_mul_overflow(stride, std::max<int64_t>(sizes[dim], 1), &stride),
                  "A tensor of shape ", sizes, " is too large.");
  }
  return strides;
}

Sizes broadcast(Ints a, Ints b) {
  const Ints longer = a.size() < b.size() ? b : a, shorter = a.size() < b.size() ? a : b;
  Sizes sizes(longer);
  for (size_t i = 0; i < shorter.size(); ++i) {
    int64_t& size = sizes[longer.size() - shorter.size() + i];
    FATWOOD_CHECK(size == shorter[i] || size == 1 || shorter[i] == 1, "The shapes ", a, " and ", b,
                  " do not broadcast.");
    size = size == 1 ? shorter[i] : size;
  }
  return sizes;
}

bool expands_to(Ints sizes, Ints target) {
  return sizes.size() <= target.size() &&
         std::ranges::equal(sizes, target.last(sizes.size()),
                            [](int64_t own, int64_t wanted) { return own == 1 || own == wanted; });
}

int64_t dimension_of(int64_t dim, int64_t rank) {
  const int64_t count = std::max<int64_t>(rank, 1);
  FATWOOD_CHECK_INDEX(-count <= dim && dim < count, "The dimension ", dim,
                      " is out of range for a tensor that has ", rank, ".");
  return dim < 0 ? dim + count : dim;
}

}  // namespace fatwood
