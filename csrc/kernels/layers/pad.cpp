// Padding with a constant, a reflection or the edge. A negative amount crops.
#include <cstdlib>

#include "csrc/base/copy.h"
#include "csrc/kernels/layers/formats.h"
#include "csrc/kernels/layers/separable.h"
#include "csrc/kernels/layers/windows.h"
#include "csrc/kernels/registry.h"

namespace fatwood::kernels {
namespace {

// `amounts` has a pair for each of the last dimensions, from the last one back.
Sizes padded(const Tensor& input, Ints amounts) {
  FATWOOD_CHECK(amounts.size() % 2 == 0 && amounts.size() / 2 <= input.sizes().size(),
                "The padding ", amounts, " must have a pair for each of some dimensions of ",
                describe(input), ".");
  Sizes sizes(input.sizes());
  for (size_t pair = 0; pair < amounts.size() / 2; ++pair) {
    int64_t& size = sizes[sizes.size() - 1 - pair];
    const int64_t before = amounts[2 * pair], after = amounts[2 * pair + 1];
    constexpr int64_t kLimit = INT64_MAX / 4;
    FATWOOD_CHECK(std::max({size, before, after}) < kLimit && std::min(before, after) > -kLimit &&
                      size + before + after >= 0,
                  describe(input), " cannot have the padding ", amounts, ".");
    size += before + after;
  }
  return sizes;
}

bool constant_pad(Call& call) {
  const Tensor& input = call[0].tensor();
  const Sizes amounts = call[1].integers(), sizes = padded(input, amounts);
  const Scalar value = call[2].number();
  Tensor kept = input;
  for (size_t side = 0; side < amounts.size(); ++side) {
    const int64_t dim = input.dim() - 1 - side / 2, cut = std::max<int64_t>(-amounts[side], 0);
    if (cut > kept.size(dim)) {
      return call.refuse(describe(input), " is too small for the padding ", Ints(amounts), ".");
    }
    kept = kept.narrow(dim, side % 2 ? 0 : cut, kept.size(dim) - cut);
  }
  Tensor inside =
      call.make(0, sizes, input.type(), strides_in_format(sizes, is_channels_last(input)));
  if (kept.sizes() != sizes) {
    fill(inside, value);
  }
  for (size_t pair = 0; pair < amounts.size() / 2; ++pair) {
    const int64_t dim = input.dim() - 1 - pair;
    inside = inside.narrow(dim, std::max<int64_t>(amounts[2 * pair], 0), kept.size(dim));
  }
  copy(inside, kept);
  return true;
}

bool run(Call& call, size_t rank, bool reflects, bool is_backward) {
  const Tensor &given = call[0].tensor(), &input = call[is_backward].tensor();
  const Sizes amounts = call[1 + is_backward].integers();
  check_images(input.sizes(), rank);
  if (amounts.size() != 2 * rank) {
    return call.refuse("This padding needs ", 2 * rank, " amounts, not ", Ints(amounts), ".");
  }
  const Sizes sizes = padded(input, amounts);
  for (size_t side = 0; reflects && side < amounts.size(); ++side) {
    if (amounts[side] >= input.size(input.dim() - 1 - side / 2)) {
      return call.refuse(describe(input), " is too small to reflect by ", Ints(amounts), ".");
    }
  }
  if (is_backward && given.sizes() != sizes) {
    return call.refuse("A result of shape ", Ints(sizes), " cannot have the gradient ",
                       describe(given), ".");
  }
  const auto make = [&](size_t axis, AxisMap& map) {
    const int64_t before = amounts[2 * (rank - 1 - axis)], last = map.input - 1;
    for (int64_t position = 0; position < sizes[sizes.size() - rank + axis]; ++position) {
      const int64_t from = position - before;
      map.add(
          std::clamp<int64_t>(reflects ? last - std::abs(last - std::abs(from)) : from, 0, last),
          1);
      map.next();
    }
  };
  const Separable form{rank, is_backward ? input.sizes() : Ints(sizes),
                       sizes.size() == rank + 2 && is_channels_last(input), is_backward};
  return (is_backward ? map_axes : gather_axes)(call, given, form, make);
}

template <size_t kRank, bool kBackward>
bool reflect(Call& call) {
  return run(call, kRank, true, kBackward);
}

template <size_t kRank, bool kBackward>
bool replicate(Call& call) {
  return run(call, kRank, false, kBackward);
}

const Registration rows{
    {"aten::constant_pad_nd", 3, kComputed, constant_pad},
    {"aten::reflection_pad1d", 2, kFloats | kIntegers, reflect<1, false>},
    {"aten::reflection_pad2d", 2, kFloats | kIntegers, reflect<2, false>},
    {"aten::reflection_pad3d", 2, kFloats | kIntegers, reflect<3, false>},
    {"aten::reflection_pad1d_backward", 3, kFloats, reflect<1, true>},
    {"aten::reflection_pad2d_backward", 3, kFloats, reflect<2, true>},
    {"aten::reflection_pad3d_backward", 3, kFloats, reflect<3, true>},
    {"aten::replication_pad1d", 2, kFloats | kIntegers, replicate<1, false>},
    {"aten::replication_pad2d", 2, kFloats | kIntegers, replicate<2, false>},
    {"aten::replication_pad3d", 2, kFloats | kIntegers, replicate<3, false>},
    {"aten::replication_pad1d_backward", 3, kFloats, replicate<1, true>},
    {"aten::replication_pad2d_backward", 3, kFloats, replicate<2, true>},
    {"aten::replication_pad3d_backward", 3, kFloats, replicate<3, true>},
};

}  // namespace
}  // namespace fatwood::kernels
