#include "csrc/kernels/layers/windows.h"

namespace fatwood::kernels {
namespace {

// A list may have one number for all axes. The limit keeps their products from overflowing.
int64_t setting(const Argument& list, size_t rank, size_t axis, int64_t least, const char* name) {
  const Sizes numbers = list.is_number() ? Sizes{list.integer()} : list.integers();
  FATWOOD_CHECK(numbers.size() == 1 || numbers.size() == rank, "The ", name,
                " of pooling needs 1 or ", rank, " numbers, not ", Ints(numbers), ".");
  const int64_t number = numbers[numbers.size() == 1 ? 0 : axis];
  FATWOOD_CHECK(number >= least && number <= INT32_MAX, "The ", name, " of pooling cannot be ",
                Ints(numbers), ".");
  return number;
}

// It leaves room for the products of positions.
int64_t checked_length(int64_t length) {
  FATWOOD_CHECK(length >= 0 && length <= INT32_MAX, "Pooling cannot have a length of ", length,
                ".");
  return length;
}

}  // namespace

void check_images(Ints sizes, size_t rank) {
  FATWOOD_CHECK((sizes.size() == rank + 1 || sizes.size() == rank + 2) &&
                    std::ranges::min(sizes.last(rank)) > 0,
                "The input must have channels, perhaps in a batch, and then ", rank,
                " dimensions that are not empty. Its shape is ", sizes, ".");
}

Window Windows::at(int64_t position) const {
  if (kernel == 0) {
    const int64_t first = position * input / output;
    const int64_t count = ((position + 1) * input + output - 1) / output - first;
    return {first, count, count};
  }
  const int64_t start = position * stride - padding, end = start + (kernel - 1) * dilation + 1;
  const int64_t first = start + (std::max<int64_t>(-start, 0) + dilation - 1) / dilation * dilation;
  const int64_t inside = std::max<int64_t>(std::min(end, input) - first, 0);
  return {first, (inside + dilation - 1) / dilation, std::min(end, input + padding) - start};
}

Pooling Pooling::sliding(const Tensor& input, size_t rank, std::span<const Argument> arguments,
                         const Argument* dilation, bool rounds_up) {
  check_images(input.sizes(), rank);
  Pooling pooling{rank, {}, Sizes(input.sizes())};
  const bool has_stride = !arguments[1].is_list() || !arguments[1].items().empty();
  for (size_t axis = 0; axis < rank; ++axis) {
    Windows& windows = pooling.axes[3 - rank + axis];
    int64_t& size = pooling.sizes[input.dim() - rank + axis];
    windows.input = checked_length(size);
    windows.kernel = setting(arguments[0], rank, axis, 1, "kernel size");
    windows.stride = has_stride ? setting(arguments[1], rank, axis, 1, "stride") : windows.kernel;
    windows.padding = setting(arguments[2], rank, axis, 0, "padding");
    windows.dilation = dilation ? setting(*dilation, rank, axis, 1, "dilation") : 1;
    FATWOOD_CHECK(windows.padding <= windows.kernel / 2, "The padding ", windows.padding,
                  " is more than half of the kernel size ", windows.kernel, ".");
    const int64_t reach = (windows.kernel - 1) * windows.dilation + 1;
    const int64_t room = size + 2 * windows.padding - reach + (rounds_up ? windows.stride - 1 : 0);
    FATWOOD_CHECK(room >= 0, "A window that spans ", reach, " does not fit in ", describe(input),
                  ".");
    const int64_t last = room / windows.stride;
    const bool starts_outside = rounds_up && last * windows.stride >= size + windows.padding;
    size = windows.output = last + !starts_outside;
  }
  return pooling;
}

Pooling Pooling::adaptive(const Tensor& input, size_t rank, Ints output_sizes) {
  check_images(input.sizes(), rank);
  FATWOOD_CHECK(output_sizes.size() == rank, "Adaptive pooling needs ", rank, " sizes, not ",
                output_sizes, ".");
  Pooling pooling{rank, {}, Sizes(input.sizes())};
  for (size_t axis = 0; axis < rank; ++axis) {
    int64_t& size = pooling.sizes[input.dim() - rank + axis];
    pooling.axes[3 - rank + axis] = {checked_length(size), checked_length(output_sizes[axis]), 0};
    size = output_sizes[axis];
  }
  return pooling;
}

void Pooling::check_result(const Tensor& tensor) const {
  FATWOOD_CHECK(tensor.sizes() == sizes, "This pooling gives the shape ", Ints(sizes),
                ", so its backward pass cannot take ", describe(tensor), ".");
}

}  // namespace fatwood::kernels
