#include "csrc/kernels/tensors/reduction.h"

#include "csrc/base/copy.h"
#include "csrc/kernels/tensors/layouts.h"
#include "csrc/kernels/tensors/views.h"

namespace fatwood::kernels {

Reduction::Reduction(const Tensor& input, const Argument& dims, bool keeps_dims) {
  const Sizes list = dims.is_none()   ? Sizes()
                     : dims.is_list() ? dims.integers()
                                      : Sizes{dims.integer()};
  mask = list.empty() ? ~uint64_t{0} : dimension_mask(list, input.dim());
  for (int64_t dim = 0; dim < input.dim(); ++dim) {
    (reduces(dim) ? length : count) *= input.sizes()[dim];
    if (!reduces(dim) || keeps_dims) {
      sizes.push_back(reduces(dim) ? 1 : input.sizes()[dim]);
    }
  }
}

Reduction::Reduction(const Call& call)
    : Reduction(call[0].tensor(), call.size() > 2 ? call[1] : Argument(),
                call.size() > 2 && call[2].boolean()) {}

Tensor Reduction::rows_of(const Tensor& input, Type type) const {
  Sizes order;
  for (const bool is_reduced : {false, true}) {
    for (int64_t dim = 0; dim < input.dim(); ++dim) {
      if (reduces(dim) == is_reduced) {
        order.push_back(dim);
      }
    }
  }
  return contiguous(permuted(input, order), type);
}

void Reduction::give(Call& call, size_t index, const Tensor& values, Type type) const {
  copy(call.make(index, sizes, type), values.view(sizes, {}, values.offset()));
}

}  // namespace fatwood::kernels
