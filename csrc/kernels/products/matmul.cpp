// mm, addmm and bmm.
#include <ATen/ops/addmm_cpu_dispatch.h>
#include <ATen/ops/bmm_cpu_dispatch.h>
#include <ATen/ops/mm_cpu_dispatch.h>

#include "csrc/base/threads.h"
#include "csrc/kernels/kernel.h"
#include "csrc/kernels/products/packed.h"
#include "ops/isa.h"

namespace fatwood::kernels {
namespace {

// By the sizes and the processor alone: a choice by timing would make runs differ in their
// rounding.
bool prefers_blas(int64_t m, int64_t n, int64_t k) {
  static const bool blas_is_tuned = __builtin_cpu_is("intel") || ops::isa() == ops::Isa::kPortable;
  const bool is_small = m * n * k <= 1 << 20;
  const bool is_vector = (m < 3 || n < 3) && m * n * k > 1 << 12;
  return is_vector || (blas_is_tuned && !is_small);
}

bool is_one(const c10::IValue& scalar) { return scalar.toScalar().equal(1); }

}  // namespace

bool matmul(Arguments arguments, Results& results) {
  const bool has_bias = arguments.size() == 5;
  const at::Tensor *a = tensor_of(arguments[has_bias]), *b = tensor_of(arguments[has_bias + 1]);
  const at::Tensor* bias = has_bias ? dense_of(arguments[0]) : nullptr;
  if (!a || !b || a->dim() != b->dim() || a->dim() < 2 || a->dim() > 3 - has_bias) {
    return false;
  }
  const bool is_batched = a->dim() == 3;
  const int64_t count = is_batched ? a->size(0) : 1;
  const int64_t m = a->size(-2), k = a->size(-1), n = b->size(-1);
  if (b->size(-2) != k || (is_batched && b->size(0) != count) ||
      (has_bias && !(bias && bias->sizes() == at::IntArrayRef(n) && is_one(arguments[3]) &&
                     is_one(arguments[4])))) {
    return false;
  }

  const int64_t sizes[] = {count, m, n};
  at::Tensor out = results.make(0, at::IntArrayRef(sizes).slice(!is_batched));
  if (prefers_blas(m, n, k)) {
    is_batched ? at::cpu::bmm_out(out, *a, *b)
    : bias     ? at::cpu::addmm_out(out, *bias, *a, *b)
               : at::cpu::mm_out(out, *a, *b);
    return true;
  }
  Product first{{floats_of(*a), a->stride(-2), a->stride(-1)},
                {floats_of(*b), b->stride(-2), b->stride(-1)},
                bias ? floats_of(*bias) : nullptr,
                static_cast<float*>(out.mutable_data_ptr()),
                n,
                m,
                n,
                k};
  if (count == 1) {
    first.packed = packed_copy(*b, first);
    first.packed_width = packed_width(n);
    multiply(first);
    return true;
  }
  parallel_for(0, count, grain(m * n * k / 4), [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) {
      Product each = first;
      each.a.data += i * a->stride(0);
      each.b.data += i * b->stride(0);
      each.out += i * m * n;
      multiply(each);
    }
  });
  return true;
}

}  // namespace fatwood::kernels
