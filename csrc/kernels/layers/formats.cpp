#include "csrc/kernels/layers/formats.h"

#include "csrc/base/copy.h"

namespace fatwood::kernels {

bool is_channels_last(const Tensor& tensor) {
  const Ints sizes = tensor.sizes(), strides = tensor.strides();
  const int64_t rank = tensor.dim();
  if ((rank != 4 && rank != 5) || tensor.numel() == 0 || strides[1] == 0) {
    return false;
  }
  int64_t reach = strides[1] * sizes[1];
  for (int64_t dim = rank - 1; dim > 1; --dim) {
    if (strides[dim] < reach) {
      return false;
    }
    reach = strides[dim] * sizes[dim];
  }
  return strides[0] >= reach && reach != strides[1];  // A single pixel and channel is row-major.
}

Sizes strides_in_format(Ints sizes, bool channels_last) {
  if (!channels_last) {
    return {};
  }
  Sizes moved(sizes);
  std::rotate(moved.begin() + 1, moved.begin() + 2, moved.end());
  Sizes strides = contiguous_strides(moved);
  std::rotate(strides.begin() + 1, strides.end() - 1, strides.end());
  return strides;
}

bool has_strides(const Tensor& tensor, Ints strides) {
  for (size_t dim = 0; dim < strides.size(); ++dim) {
    if (tensor.sizes()[dim] > 1 && tensor.strides()[dim] != strides[dim]) {
      return false;
    }
  }
  return !strides.empty() || tensor.is_contiguous();
}

Tensor with_strides(const Tensor& tensor, Ints strides) {
  if (has_strides(tensor, strides)) {
    return tensor;
  }
  Tensor result = empty(tensor.sizes(), tensor.type(), strides);
  copy(result, tensor);
  return result;
}

// A tensor's sizes cannot overflow here: it has checked the product of those that are not 0.
Factors::Factors(Ints sizes, size_t first, size_t end) {
  for (size_t dim = 0; dim < sizes.size(); ++dim) {
    (dim < first ? outer : dim < end ? middle : inner) *= sizes[dim];
  }
}

}  // namespace fatwood::kernels
