#include "csrc/kernels/products/packed.h"

#include "csrc/kernels/unchanging.h"

namespace fatwood::kernels {

const float* packed_copy(const Tensor& tensor, const Product& p) {
  if (static_cast<size_t>(p.k * p.n) > tensor.memory()->bytes() / sizeof(float)) {
    return nullptr;  // It is expanded, and its copy could be any size.
  }
  const int64_t key[] = {reinterpret_cast<intptr_t>(p.b.data), p.b.row_stride, p.b.column_stride,
                         p.k, p.n};
  return prepared_copy(tensor, key, packed_width(p.n) * p.k, [&](float* to) { pack(p, to); });
}

}  // namespace fatwood::kernels
