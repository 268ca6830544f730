#include "csrc/executor/check_strides.h"

#include "csrc/executor/errors.h"
#include "csrc/kernels/registry.h"

namespace fatwood::executor {

void check_strides(const Tensor& tensor, Ints strides, std::optional<int64_t> offset) {
  bool fits = tensor.dim() == std::ssize(strides) && (!offset || offset == tensor.offset());
  for (int64_t i = 0; fits && i < tensor.dim(); ++i) {
    fits = tensor.size(i) < 2 || tensor.stride(i) == strides[i];
  }
  if (!fits && tensor.numel() != 0) {
    throw GuardError(str("The model addresses a tensor by its strides. They were ", strides,
                         " when it was captured, and are now ", tensor.strides(), " at offset ",
                         tensor.offset(), "."),
                     "Give it a contiguous clone.");
  }
}

namespace {

bool check(kernels::Call& call) {
  check_strides(call[0].tensor(), call[1].integers(),
                call[2].is_none() ? std::nullopt : std::optional(call[2].integer()));
  return true;
}

const kernels::Registration rows{{"fatwood::check_strides", 3, kComputed, check}};

}  // namespace
}  // namespace fatwood::executor
