#include "csrc/libtorch/blas.h"

#include <ATen/ops/addmm_cpu_dispatch.h>
#include <ATen/ops/bmm_cpu_dispatch.h>
#include <ATen/ops/mm_cpu_dispatch.h>

#include "csrc/libtorch/tensors.h"

namespace fatwood::libtorch {
namespace {

const Tensor* floats_of(const kernels::Argument& argument) {
  const Tensor* const tensor = kernels::tensor_of(argument);
  return tensor && tensor->is_plain() ? tensor : nullptr;
}

bool is_one(const kernels::Argument& factor) { return factor.is_number() && factor.real() == 1; }

}  // namespace

bool is_product(std::string_view op) {
  return op == "aten::mm" || op == "aten::addmm" || op == "aten::bmm";
}

bool multiply_by_blas(kernels::Call& call) {
  const bool has_bias = call.size() == 5;
  const Tensor *a = floats_of(call[has_bias]), *b = floats_of(call[has_bias + 1]);
  const Tensor* bias = has_bias ? floats_of(call[0]) : nullptr;
  if (!a || !b || a->dim() != b->dim() || a->dim() < 2 || a->dim() > 3 - has_bias) {
    return false;
  }
  const bool is_batched = a->dim() == 3;
  const int64_t sizes[] = {a->size(0), a->size(-2), b->size(-1)};
  if (b->size(-2) != a->size(-1) || (is_batched && b->size(0) != sizes[0]) ||
      (has_bias &&
       !(bias && bias->sizes() == Ints{sizes[2]} && is_one(call[3]) && is_one(call[4])))) {
    return false;
  }
  at::Tensor out = to_torch(call.make(0, Ints(sizes).subspan(!is_batched)));
  is_batched ? at::cpu::bmm_out(out, to_torch(*a), to_torch(*b))
  : bias     ? at::cpu::addmm_out(out, to_torch(*bias), to_torch(*a), to_torch(*b))
             : at::cpu::mm_out(out, to_torch(*a), to_torch(*b));
  return true;
}

}  // namespace fatwood::libtorch
