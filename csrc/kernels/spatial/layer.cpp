#include "csrc/kernels/spatial/layer.h"

#include <utility>

namespace fatwood::kernels {
namespace {

// For sizes, strides and the like, so that no offset overflows.
constexpr int64_t kLargestStep = 1 << 20, kLargestSize = int64_t{1} << 40;

// The channels, then the places from the last on, then the images.
int64_t channels_last_dim(int64_t turn, int64_t rank) {
  return turn == 0 ? 1 : turn + 1 == rank ? 0 : rank - turn;
}

// As torch guesses it: its strides grow in that order, and do not fit row-major just as well.
bool looks_channels_last(const Tensor& tensor) {
  int64_t least = 0;
  for (int64_t turn = 0; turn < tensor.dim(); ++turn) {
    const int64_t dim = channels_last_dim(turn, tensor.dim());
    if (tensor.stride(dim) < least || (dim == 0 && least == tensor.stride(1)) ||
        __builtin_mul_overflow(tensor.stride(dim), tensor.size(dim), &least)) {
      return false;
    }
  }
  return tensor.numel() > 0 && tensor.stride(1) > 0;
}

}  // namespace

bool Layer::read(const Call& call, const Tensor& input, const Tensor& weight, size_t settings) {
  const int64_t rank = input.dim() - 2, groups = call[settings + 5].integer();
  is_transposed = call[settings + 3].boolean();
  if (rank < 1 || rank > 3 || weight.dim() != input.dim() || weight.type() != input.type() ||
      groups < 1 || weight.size(0) < groups || weight.size(0) % groups ||
      (is_transposed ? input.size(1) != weight.size(0)
                     : input.size(1) % groups || input.size(1) / groups != weight.size(1))) {
    return call.refuse("An input of ", describe(input), " does not fit weights of ",
                       describe(weight), " in ", groups, " groups.");
  }
  constexpr std::string_view kNames[] = {"stride", "padding", "dilation", "", "output padding"};
  Sizes lists[5];
  for (const int index : {0, 1, 2, 4}) {
    Sizes& list = lists[index] = call[settings + index].integers();
    const int64_t least = index == 0 || index == 2;
    if (list.size() == 1) {
      list.resize(rank, list[0]);
    }
    if (std::ssize(list) != rank || std::ranges::any_of(list, [&](int64_t step) {
          return step < least || step > kLargestStep;
        })) {
      return call.refuse("The ", kNames[index], " ", Ints(list), " must have 1 or ", rank,
                         " numbers from ", least, " to ", kLargestStep, ".");
    }
  }

  convolution = {input.size(0), groups, weight.size(1), weight.size(0) / groups, {}};
  output_channels = is_transposed ? weight.size(1) * groups : weight.size(0);
  output = {input.size(0), input.size(1) ? output_channels : 0};  // As in torch.
  const bool has_planes = input.size(0) && input.size(1);
  for (int64_t dim = 0; dim < rank; ++dim) {
    Axis& axis = convolution.axes[3 - rank + dim];
    const int64_t given = input.size(2 + dim), extra = lists[4][dim];
    axis = {given, given, weight.size(2 + dim), lists[0][dim], lists[1][dim], lists[2][dim]};
    int64_t made = 0;
    if (given >= has_planes && axis.taps > 0 && std::max(given, axis.taps) <= kLargestSize) {
      const int64_t span = (axis.taps - 1) * axis.dilation + 1 - 2 * axis.padding;
      made = is_transposed   ? (given - 1) * axis.stride + span + extra
             : given >= span ? (given - span) / axis.stride + 1
                             : 0;
    }
    if (made < 1) {
      return call.refuse("Weights of ", describe(weight), " leave no output from an input of ",
                         describe(input), ", with a padding of ", Ints(lists[1]),
                         " and a dilation of ", Ints(lists[2]), ".");
    }
    if (is_transposed && extra >= std::max(axis.stride, axis.dilation)) {
      return call.refuse("The output padding ", Ints(lists[4]),
                         " must be less than the stride or the dilation.");
    }
    (is_transposed ? axis.in : axis.out) = made;
    output.push_back(made);
  }
  bytes_for(output, Type::kFloat32);
  is_channels_last = (rank > 1 && looks_channels_last(input)) || looks_channels_last(weight);
  return true;
}

Sizes Layer::strides_for(Ints sizes, bool channels_last) {
  Sizes strides = contiguous_strides(sizes);
  for (int64_t turn = 0, stride = 1; channels_last && turn < std::ssize(sizes); ++turn) {
    const int64_t dim = channels_last_dim(turn, sizes.size());
    strides[dim] = std::exchange(stride, stride * std::max<int64_t>(sizes[dim], 1));
  }
  return strides;
}

}  // namespace fatwood::kernels
