#include "csrc/kernels/products/packed.h"

#include "csrc/kernels/unchanging.h"

namespace fatwood::kernels {

template <typename T>
const float* packed_copy(const Tensor& tensor, const ProductOf<T>& p) {
  if (static_cast<size_t>(p.k * p.n) > tensor.memory()->bytes() / sizeof(T)) {
    return nullptr;  // It is expanded, and its copy could be any size.
  }
  const int64_t key[] = {
      reinterpret_cast<intptr_t>(p.b.data), p.b.row_stride, p.b.column_stride, p.k, p.n, sizeof(T)};
  return prepared_copy(tensor, key, packed_floats<T>(p.k, p.n), [&](float* to) { pack(p, to); });
}

template const float* packed_copy(const Tensor&, const ProductOf<float>&);
template const float* packed_copy(const Tensor&, const ProductOf<BFloat16>&);

}  // namespace fatwood::kernels
