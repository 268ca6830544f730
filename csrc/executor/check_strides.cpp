// fatwood::check_strides, which capture puts before each op that takes strides as numbers. Those
// were right for the layout that was traced, and would pick wrong elements from any other.
#include <ATen/core/Tensor.h>
#include <torch/library.h>

#include "csrc/executor/errors.h"

namespace fatwood::executor {
namespace {

void check_strides(const at::Tensor& tensor, at::IntArrayRef strides,
                   std::optional<int64_t> offset) {
  bool fits = tensor.dim() == std::ssize(strides) && (!offset || offset == tensor.storage_offset());
  for (int64_t i = 0; fits && i < tensor.dim(); ++i) {
    fits = tensor.size(i) < 2 || tensor.stride(i) == strides[i];
  }
  if (!fits && tensor.numel() != 0) {
    throw GuardError(c10::str("The model addresses a tensor by its strides. They were ", strides,
                              " when it was captured, and are now ", tensor.strides(),
                              " at offset ", tensor.storage_offset(), "."),
                     "Give it a contiguous clone.");
  }
}

}  // namespace

TORCH_LIBRARY_FRAGMENT(fatwood, m) {
  m.def("check_strides(Tensor self, int[] strides, int? offset) -> ()", &check_strides);
}

}  // namespace fatwood::executor
