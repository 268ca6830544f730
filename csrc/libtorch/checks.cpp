// The ops that check a program's tensors as it runs.
#include <ATen/core/Tensor.h>
#include <torch/library.h>

#include "csrc/executor/check_strides.h"
#include "csrc/libtorch/tensors.h"

namespace fatwood::libtorch {
namespace {

void check_strides(const at::Tensor& tensor, at::IntArrayRef strides,
                   std::optional<int64_t> offset) {
  executor::check_strides(from_torch(tensor), strides, offset);
}

// These two are for executor/checked_indices.h.

// `fault` is 0, or the `code` of the first check that failed.
at::Tensor note_fault(const at::Tensor& holds, const at::Tensor& fault, int64_t code) {
  const at::Tensor fails = holds.all().to(fault.device()).logical_not();
  return fault.masked_fill(fails.logical_and(fault.eq(0)), code);
}

// With no `dim`, the index counts all the elements of `source`.
std::tuple<at::Tensor, at::Tensor> checked_index(const at::Tensor& index, const at::Tensor& source,
                                                 std::optional<int64_t> dim, bool wraps,
                                                 std::optional<int64_t> ignored,
                                                 const at::Tensor& fault, int64_t code) {
  const int64_t size = dim && source.dim() ? source.size(*dim) : source.numel();
  TORCH_CHECK_INDEX(size || !index.numel(), "An index is out of range for an empty dimension.");
  const at::Tensor wide = index.to(at::kLong);
  at::Tensor holds = wide.ge(wraps ? -size : 0).logical_and(wide.lt(size));
  if (ignored) {
    holds = holds.logical_or(wide.eq(*ignored));
  }
  return {index.masked_fill(holds.logical_not(), 0), note_fault(holds, fault, code)};
}

}  // namespace

TORCH_LIBRARY_FRAGMENT(fatwood, m) {
  m.def("check_strides(Tensor self, int[] strides, int? offset) -> ()", &check_strides);
  m.def("note_fault(Tensor holds, Tensor fault, int code) -> Tensor", &note_fault);
  m.def(
      "checked_index(Tensor index, Tensor source, int? dim, bool wraps, int? ignored, "
      "Tensor fault, int code) -> (Tensor, Tensor)",
      &checked_index);
}

}  // namespace fatwood::libtorch
