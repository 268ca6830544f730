// Copies that convert, join and rearrange tensors.
#include "csrc/base/copy.h"
#include "csrc/kernels/registry.h"
#include "csrc/kernels/tensors/layouts.h"
#include "csrc/kernels/tensors/promotion.h"
#include "csrc/kernels/tensors/views.h"

namespace fatwood::kernels {
namespace {

bool to_copy(Call& call) {
  const Tensor& input = call[0].tensor();
  copy(call.make(0, input.sizes(), type_or(call[1], input.type()), strides_like(input, call[6])),
       input);
  return true;
}

template <bool kInPlace>
bool copy_into(Call& call) {
  const Tensor& input = call[0].tensor();
  const Tensor& target =
      kInPlace ? writable(input) : call.make(0, input.sizes(), input.type(), strides_like(input));
  if (!call[1].is_tensor()) {
    fill(target, call[1].number());
  } else if (!is_same_view(target, call[1].tensor())) {
    copy(target, apart_from(target, call[1].tensor()));
  }
  return true;
}

std::span<const Argument> parts_of(const Call& call) {
  FATWOOD_CHECK_VALUE(!call[0].items().empty(), "There are no tensors to join.");
  return call[0].items();
}

// In the format that all the parts suggest, or else row-major.
Sizes joined_strides(std::span<const Argument> parts, Ints sizes) {
  const std::string_view format = suggested_format(parts[0].tensor());
  const auto agrees = [&](const Argument& part) {
    return suggested_format(part.tensor()) == format;
  };
  return strides_in_format(sizes,
                           std::ranges::all_of(parts, agrees) ? format : "contiguous_format");
}

// As in torch, a part of shape [0] fits anywhere.
bool cat(Call& call) {
  const std::span<const Argument> parts = parts_of(call);
  const auto counts = [](const Argument& part) { return part.tensor().sizes() != Ints{0}; };
  const auto first = std::ranges::find_if(parts, counts);
  Sizes sizes((first == parts.end() ? parts[0] : *first).tensor().sizes());
  FATWOOD_CHECK(!sizes.empty(), "Tensors with no dimensions cannot be concatenated.");
  const int64_t dim = first == parts.end() ? 0 : dimension_of(call[1].integer(), sizes.size());
  int64_t length = 0;
  for (const Argument& part : parts) {
    if (const Ints own = part.tensor().sizes(); counts(part)) {
      sizes[dim] = dim < std::ssize(own) ? own[dim] : 0;
      FATWOOD_CHECK(own == Ints(sizes), "The shapes ", first->tensor().sizes(), " and ", own,
                    " cannot be joined along dimension ", dim, ".");
      length = checked_sum(length, sizes[dim]);
    }
  }
  sizes[dim] = length;
  const Tensor& result = call.make(0, sizes, common_type(parts), joined_strides(parts, sizes));
  int64_t place = 0;
  for (const Argument& item : parts) {
    if (const Tensor& part = item.tensor(); part.numel() > 0) {
      copy(result.narrow(dim, place, part.sizes()[dim]), part);
      place += part.sizes()[dim];
    }
  }
  return true;
}

// Torch concatenates the parts as they are and then cuts that dimension in two, unless it is last.
Sizes stacked_strides(std::span<const Argument> parts, size_t dim) {
  Sizes sizes(parts[0].tensor().sizes());
  if (dim == sizes.size()) {
    const Tensor first = unsqueezed(parts[0].tensor(), dim);
    sizes.push_back(parts.size());
    return strides_in_format(sizes, suggested_format(first));
  }
  const int64_t length = sizes[dim];
  sizes[dim] = checked_product(length, parts.size());
  Sizes strides = joined_strides(parts, sizes);
  strides.insert(dim, strides[dim] * std::max<int64_t>(length, 1));
  return strides;
}

bool stack(Call& call) {
  const std::span<const Argument> parts = parts_of(call);
  Sizes sizes(parts[0].tensor().sizes());
  for (const Argument& part : parts) {
    FATWOOD_CHECK(part.tensor().sizes() == Ints(sizes), "The shapes ", Ints(sizes), " and ",
                  part.tensor().sizes(), " cannot be stacked.");
  }
  const int64_t dim = dimension_of(call[1].integer(), sizes.size() + 1);
  sizes.insert(dim, parts.size());
  const Tensor& result = call.make(0, sizes, common_type(parts), stacked_strides(parts, dim));
  for (size_t i = 0; i < parts.size(); ++i) {
    copy(selected(result, dim, i), parts[i].tensor());
  }
  return true;
}

// Each dimension becomes two: the repeats, and its own.
bool repeat(Call& call) {
  const Tensor& input = call[0].tensor();
  const Sizes repeats = call[1].integers();
  const int64_t added = std::ssize(repeats) - input.dim();
  FATWOOD_CHECK(
      added >= 0 && std::ranges::all_of(repeats, [](int64_t count) { return count >= 0; }),
      "The shape ", input.sizes(), " cannot be repeated ", Ints(repeats), " times.");
  Sizes sizes, split_sizes, split_strides;
  for (int64_t dim = 0; dim < std::ssize(repeats); ++dim) {
    const int64_t own = dim < added ? 1 : input.sizes()[dim - added];
    sizes.push_back(checked_product(repeats[dim], own));
    if (repeats[dim] != 1) {
      split_sizes.push_back(repeats[dim]), split_strides.push_back(0);
    }
    if (own != 1) {
      split_sizes.push_back(own), split_strides.push_back(input.strides()[dim - added]);
    }
  }
  const Tensor& result = call.make(0, sizes, input.type());
  copy(result.view(split_sizes, {}, result.offset()),
       input.view(split_sizes, split_strides, input.offset()));
  return true;
}

bool flip(Call& call) {
  const Tensor& input = call[0].tensor();
  const uint64_t mask = dimension_mask(call[1].integers(), input.dim());
  Sizes strides(input.strides());
  int64_t offset = input.offset();
  for (int64_t dim = 0; input.numel() > 0 && dim < input.dim(); ++dim) {
    if (mask >> dim & 1) {
      offset += (input.sizes()[dim] - 1) * strides[dim];
      strides[dim] = -strides[dim];
    }
  }
  copy(call.make(0, input.sizes(), input.type(), strides_like(input)),
       input.view(input.sizes(), strides, offset));
  return true;
}

// Each dimension's two parts change places.
void copy_rolled(const Tensor& to, const Tensor& from, Ints shifts, int64_t dim = 0) {
  if (dim == from.dim()) {
    return copy(to, from);
  }
  const int64_t shift = shifts[dim], rest = from.sizes()[dim] - shift;
  copy_rolled(to.narrow(dim, shift, rest), from.narrow(dim, 0, rest), shifts, dim + 1);
  if (shift > 0) {
    copy_rolled(to.narrow(dim, 0, shift), from.narrow(dim, rest, shift), shifts, dim + 1);
  }
}

bool roll(Call& call) {
  const Tensor& input = call[0].tensor();
  const Sizes shifts = call[1].integers(), dims = call[2].integers();
  FATWOOD_CHECK(shifts.size() == std::max<size_t>(dims.size(), 1), "The shifts ", Ints(shifts),
                " do not fit the dimensions ", Ints(dims), ".");
  bool keeps_format = !dims.empty() && input.numel() > 0;  // Torch joins two parts for each shift.
  for (size_t i = 0; keeps_format && i < dims.size(); ++i) {
    keeps_format = shifts[i] % input.size(dims[i]) != 0;
  }
  const std::string_view format = keeps_format ? suggested_format(input) : "contiguous_format";
  Tensor to = call.make(0, input.sizes(), input.type(), strides_in_format(input.sizes(), format));
  if (input.numel() == 0) {
    return true;
  }
  Tensor from = dims.empty() ? contiguous(input) : input;
  if (dims.empty()) {
    from = from.view({from.numel()}, {}, from.offset());
    to = to.view({to.numel()}, {}, to.offset());
  }
  Sizes totals(from.dim());
  for (size_t i = 0; i < shifts.size(); ++i) {
    const int64_t dim = dims.empty() ? 0 : dims[i], size = from.size(dim);
    int64_t& total = totals[dimension_of(dim, from.dim())];
    total = (total + shifts[i] % size + size) % size;
  }
  copy_rolled(to, from, totals);
  return true;
}

template <bool kIsUpper, bool kInPlace>
bool triangle(Call& call) {
  const Tensor& input = call[0].tensor();
  const int64_t height = input.size(-2), width = input.size(-1);
  const int64_t diagonal = std::clamp(call[1].integer(), -height, width);
  const Tensor& result = kInPlace ? writable(input) : call.make(0, input.sizes(), input.type());
  if (!kInPlace) {
    copy(result, input);
  }
  const Tensor zero = full({}, 0, input.type());
  for (int64_t row = 0; input.numel() > 0 && row < height; ++row) {
    const int64_t edge = std::clamp<int64_t>(row + diagonal + !kIsUpper, 0, width);
    copy(selected(result, -2, row).narrow(-1, kIsUpper ? 0 : edge, kIsUpper ? edge : width - edge),
         zero);
  }
  return true;
}

const Registration rows{
    {"aten::_to_copy", 7, kComputed, to_copy},
    {"aten::copy", 3, kComputed, copy_into<false>},
    {"aten::copy_", 3, kComputed, copy_into<true>},
    {"aten::cat", 2, kComputed, refusing<cat>, Rank::kFirst},
    {"aten::stack", 2, kComputed, refusing<stack>, Rank::kFirst},
    {"aten::repeat", 2, kFixedWidth, repeat},
    {"aten::flip", 2, kFixedWidth, flip},
    {"aten::roll", 3, kFixedWidth, roll},
    {"aten::tril", 2, kComputed, triangle<false, false>},
    {"aten::tril_", 2, kComputed, triangle<false, true>},
    {"aten::triu", 2, kComputed, triangle<true, false>},
    {"aten::triu_", 2, kComputed, triangle<true, true>},
};

}  // namespace
}  // namespace fatwood::kernels
