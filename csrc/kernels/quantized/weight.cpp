#include "csrc/kernels/quantized/weight.h"

#include "csrc/base/copy.h"
#include "csrc/kernels/products/blocks.h"

namespace fatwood::kernels::quantized {

Weight::Weight(const Argument& parts, const Argument& form, bool is_scaled) {
  const Sizes numbers = form.integers();
  const auto is_size = [](int64_t number) { return number > 0 && number <= INT32_MAX; };
  FATWOOD_CHECK_VALUE(numbers.size() == 4 && std::ranges::all_of(numbers, is_size) &&
                          (numbers[2] == 8 || (numbers[2] == 4 && is_scaled)) &&
                          numbers[3] % kRun == 0,
                      "A quantised weight cannot have the form ", Ints(numbers), ".");
  rows = numbers[0], columns = numbers[1], bits = numbers[2];
  group_runs = numbers[3] / kRun, groups = pieces_of(runs(), group_runs);

  const std::span<const Argument> given = parts.items();
  FATWOOD_CHECK_VALUE(given.size() == 3 || (given.size() == 2 && is_scaled),
                      "A quantised weight cannot have ", given.size(), " parts.");
  const auto part = [&](size_t index, Type type, Ints sizes) {
    const Tensor& tensor = given[index].tensor();
    FATWOOD_CHECK_VALUE(tensor.type() == type && tensor.sizes() == sizes,
                        "A quantised weight of the form ", Ints(numbers), " needs ",
                        describe(type, sizes), ", and has ", describe(tensor), ".");
    return (parts_[index] = contiguous(tensor)).data();
  };
  codes = static_cast<const uint8_t*>(part(0, Type::kUInt8, {panels(), runs() * bits, kPanel, 4}));
  if (!is_scaled) {
    row_zeros = static_cast<const int32_t*>(part(1, Type::kInt32, {panels(), kPanel}));
    row_totals = static_cast<const int32_t*>(part(2, Type::kInt32, {panels(), kPanel}));
    return;
  }
  const int64_t sizes[] = {panels(), groups, kPanel};
  if (given[1].tensor().type() == Type::kBFloat16) {
    narrow_scales = static_cast<const BFloat16*>(part(1, Type::kBFloat16, sizes));
  } else {
    scales = static_cast<const float*>(part(1, Type::kFloat32, sizes));
  }
  zeros = given.size() == 3 ? static_cast<const float*>(part(2, Type::kFloat32, sizes)) : nullptr;
}

void Weight::read_row(int64_t row, float* out) const {
  const int64_t panel = row / kPanel, lane = row % kPanel;
  for (int64_t run = 0; run < runs(); ++run) {
    const int64_t place = place_of(panel, run) + lane;
    const float scale = scales ? scales[place] : float{narrow_scales[place]};
    const float zero = zeros ? zeros[place] : middle();
    const uint8_t* const bytes = codes_of(panel, run) + lane * 4;
    for (int64_t k = 0; k < std::min(kRun, columns - run * kRun); ++k) {
      const uint8_t byte = bytes[(bits == 8 ? k / 4 : k / 8) * kPanel * 4 + k % 4];
      *out++ = ((bits == 8 ? byte : byte >> (k & 4) & 15) - zero) * scale;
    }
  }
}

}  // namespace fatwood::kernels::quantized
