#include "csrc/fusion/layout.h"

#include <ATen/ExpandUtils.h>

#include <algorithm>
#include <numeric>

#include "csrc/kernels/kernel.h"
#include "csrc/storage/types.h"

namespace fatwood::fusion {
namespace {

constexpr at::ScalarType kLoaded[] = {at::kFloat, at::kDouble, at::kHalf, at::kBFloat16,
                                      at::kLong,  at::kInt,    at::kByte, at::kBool};

// Along a dimension of the result. It is 0 where the tensor is broadcast.
int64_t stride_along(const at::Tensor& tensor, int64_t dim, int64_t rank) {
  const int64_t own = dim - (rank - tensor.dim());
  return own < 0 || tensor.sizes()[own] == 1 ? 0 : tensor.strides()[own];
}

// The result's dimensions, from the innermost out. Of two, the first input that has both decides.
at::DimVector order_of(c10::ArrayRef<at::Tensor> inputs, int64_t rank) {
  at::DimVector order(rank);
  std::iota(order.rbegin(), order.rend(), 0);
  const auto compare = [&](int64_t a, int64_t b) -> int64_t {
    for (const at::Tensor& input : inputs) {
      const int64_t first = stride_along(input, a, rank), second = stride_along(input, b, rank);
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

}  // namespace

Layout::Layout(const Code& code, c10::ArrayRef<at::Tensor> given, size_t scalars, size_t written) {
  TORCH_CHECK_VALUE(given.size() == code.inputs && scalars == code.scalars &&
                        (!written || written == code.stores.size()),
                    "The fused code `", code.text, "` does not fit its arguments.");
  bool is_row_major = true;
  for (const at::Tensor& each : given) {
    TORCH_CHECK_TYPE(each.defined() && each.layout() == at::kStrided &&
                         std::ranges::count(kLoaded, each.scalar_type()),
                     "A fused op takes dense tensors of real numbers.");
    const at::Tensor& input = inputs.emplace_back(kernels::is_plain(each) ? each : each.clone());
    TORCH_CHECK_TYPE(kernels::is_plain(input),
                     "A fused op takes no tensor subclass. Give it plain ",
                     "tensors, or export with Passes(fuse=False).");
    if (input.sizes() != at::IntArrayRef(sizes)) {
      sizes = at::infer_size_dimvector(sizes, input.sizes());
    }
    is_row_major &= input.is_contiguous();
  }
  for (size_t i = 0; i < written; ++i) {
    TORCH_CHECK_VALUE(inputs[i].is_same(given[i]) && inputs[i].is_contiguous() &&
                          inputs[i].sizes() == at::IntArrayRef(sizes) &&
                          inputs[i].scalar_type() == code.stores[i].type,
                      "A fused op cannot store into ", storage::describe(inputs[i]), ".");
  }

  const int64_t rank = sizes.size();
  strides.resize(rank);
  walks.resize(inputs.size());
  for (const int64_t dim : order_of(is_row_major || written ? at::TensorList() : inputs, rank)) {
    strides[dim] = std::max<int64_t>(count, 1);
    TORCH_CHECK_VALUE(!__builtin_mul_overflow(count, sizes[dim], &count), "A result is too large.");
    for (size_t i = 0; i < inputs.size(); ++i) {
      walks[i].add(sizes[dim], stride_along(inputs[i], dim, rank));
    }
  }
}

}  // namespace fatwood::fusion
