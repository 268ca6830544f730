#include "csrc/base/tensor.h"

#include "csrc/base/host.h"

namespace fatwood {

// Out of line, since kernels make and drop tensors in hundreds of places.
Tensor::Tensor() = default;
Tensor::Tensor(const Tensor&) = default;
Tensor::Tensor(Tensor&&) noexcept = default;
Tensor& Tensor::operator=(const Tensor&) = default;
Tensor& Tensor::operator=(Tensor&&) noexcept = default;
Tensor::~Tensor() = default;

Tensor::Tensor(std::shared_ptr<Memory> memory, Type type, Ints sizes, Ints strides, int64_t offset,
               Device device)
    : memory_(std::move(memory)),
      sizes_(sizes),
      strides_(strides.empty() ? contiguous_strides(sizes) : Sizes(strides)),
      offset_(offset),
      numel_(1),
      type_(type),
      device_(device) {
  bool is_wrong = sizes.size() != strides_.size(), is_empty = false;
  for (size_t dim = sizes.size(); !is_wrong && dim-- > 0;) {
    is_contiguous_ &= sizes[dim] == 1 || strides_[dim] == numel_;
    is_empty |= sizes[dim] == 0;
    is_wrong =
        sizes[dim] < 0 || __builtin_mul_overflow(numel_, std::max<int64_t>(sizes[dim], 1), &numel_);
  }
  FATWOOD_CHECK(!is_wrong && sizes.size() <= kMaxRank, "A tensor cannot have the shape ", sizes,
                ".");
  numel_ = is_empty ? 0 : numel_;
  is_contiguous_ |= is_empty;
}

int64_t Tensor::extent() const {
  int64_t count = numel_ > 0;
  for (size_t dim = 0; numel_ && dim < sizes_.size(); ++dim) {
    int64_t reach;
    FATWOOD_CHECK(!__builtin_mul_overflow(sizes_[dim] - 1, strides_[dim], &reach) &&
                      !__builtin_add_overflow(count, reach, &count),
                  "A tensor cannot have the strides ", strides(), ".");
  }
  return count;
}

Tensor Tensor::narrow(int64_t dim, int64_t first, int64_t count) const {
  const size_t index = index_of(dim);
  FATWOOD_CHECK_INDEX(first >= 0 && count >= 0 && first <= sizes_[index] - count, "A tensor of ",
                      "shape ", sizes(), " has no ", count, " slices from ", first, " on.");
  Sizes sizes = sizes_;
  sizes[index] = count;
  return view(sizes, strides_, offset_ + first * strides_[index]);
}

size_t bytes_for(Ints sizes, Type type) {
  int64_t bytes = bytes_of(type);
  for (const int64_t size : sizes) {
    FATWOOD_CHECK(size >= 0 && !__builtin_mul_overflow(bytes, size, &bytes),
                  "A tensor cannot have the shape ", sizes, ".");
  }
  return bytes;
}

Tensor empty(Ints sizes, Type type, Ints strides) {
  return {host().allocate(bytes_for(sizes, type)), type, sizes, strides};
}

std::string describe(Type type, Ints shape) { return str(type, shape); }

}  // namespace fatwood
