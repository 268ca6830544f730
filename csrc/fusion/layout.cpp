#include "csrc/fusion/layout.h"

#include <algorithm>
#include <numeric>

namespace fatwood::fusion {
namespace {

// Along a dimension of the result. It is 0 where the tensor is broadcast.
int64_t stride_along(const Tensor& tensor, int64_t dim, int64_t rank) {
  const int64_t own = dim - (rank - tensor.dim());
  return own < 0 || tensor.sizes()[own] == 1 ? 0 : tensor.strides()[own];
}

// The result's dimensions, from the innermost out. Of two, the first input that has both decides.
Sizes order_of(std::span<const Tensor* const> inputs, int64_t rank) {
  Sizes order(rank);
  std::iota(order.begin(), order.end(), 0);
  std::ranges::reverse(order);
  const auto compare = [&](int64_t a, int64_t b) -> int64_t {
    for (const Tensor* input : inputs) {
      const int64_t first = stride_along(*input, a, rank), second = stride_along(*input, b, rank);
      if (first && second && first != second) {
        return first - second;
      }
    }
    return 0;
  };
  for (int64_t i = 1; i < rank; ++i) {
    for (int64_t moving = i, other = i - 1; other >= 0; --other) {
      const int64_t difference = compare(order[other], order[moving]);
      if (difference < 0) {
        break;
      }
      if (difference > 0) {
        std::swap(order[other], order[std::exchange(moving, other)]);
      }
    }
  }
  return order;
}

// The strides by which masks count their places.
Sizes places_for(const Code& code, std::span<const Tensor* const> inputs, Ints sizes) {
  for (const auto& [formula, operands] : code.steps) {
    FATWOOD_CHECK_TYPE(!is_keep(formula) || inputs[operands[0]]->type() == Type::kInt64,
                       "The key of a mask must be int64, and is ", describe(*inputs[operands[0]]),
                       ".");
  }
  bytes_for(sizes, Type::kBool);
  return contiguous_strides(sizes);
}

}  // namespace

Layout::Layout(const Code& code, std::span<const Tensor* const> given, size_t scalars,
               size_t written) {
  FATWOOD_CHECK_VALUE(given.size() == code.inputs && scalars == code.scalars &&
                          (!written || written == code.stores.size()),
                      "The fused code `", code.text, "` does not fit its arguments.");
  bool is_row_major = true;
  for (const Tensor* input : given) {
    FATWOOD_CHECK_TYPE(
        input->defined() && input->form() != Tensor::Form::kOther && kLoaded.has(input->type()),
        "A fused op takes dense tensors of real numbers.");
    FATWOOD_CHECK_TYPE(input->form() == Tensor::Form::kPlain,
                       "A fused op takes no tensor subclass. Give it plain ",
                       "tensors, or export with Passes(fuse=False).");
    inputs.push_back(input);
    if (input->sizes() != sizes) {
      sizes = broadcast(sizes, input->sizes());
    }
    is_row_major &= input->is_contiguous();
  }
  for (size_t i = 0; i < written; ++i) {
    FATWOOD_CHECK_VALUE(inputs[i]->is_contiguous() && inputs[i]->sizes() == sizes &&
                            inputs[i]->type() == code.stores[i].type,
                        "A fused op cannot store into ", describe(*inputs[i]), ".");
  }

  const Sizes row_major = code.has_masks ? places_for(code, given, sizes) : Sizes();
  const int64_t rank = sizes.size();
  strides.resize(rank);
  walks.resize(inputs.size());
  for (const int64_t dim :
       order_of(given.first(is_row_major || written ? 0 : given.size()), rank)) {
    strides[dim] = std::max<int64_t>(count, 1);
    FATWOOD_CHECK_VALUE(!__builtin_mul_overflow(count, sizes[dim], &count),
                        "A result is too large.");
    for (size_t i = 0; i < inputs.size(); ++i) {
      walks[i].add(sizes[dim], stride_along(*inputs[i], dim, rank));
    }
    if (code.has_masks) {
      places.add(sizes[dim], row_major[dim]);
    }
  }
}

}  // namespace fatwood::fusion
