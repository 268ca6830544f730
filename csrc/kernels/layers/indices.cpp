#include "csrc/kernels/layers/indices.h"

#include "csrc/base/copy.h"

namespace fatwood::kernels {

Tensor checked_indices(const Call& call, const Tensor& given, int64_t rows) {
  if (!kIndices.has(given.type())) {
    return call.refuse<TypeError>("Indices must be int64 or int32, not ", given.type(), "."),
           Tensor();
  }
  Tensor indices = contiguous(given, Type::kInt64);
  for (const int64_t index : std::span(indices.data<int64_t>(), indices.numel())) {
    if (index < 0 || index >= rows) {
      return call.refuse<IndexError>("The index ", index, " is out of range for an embedding of ",
                                     rows, " rows."),
             Tensor();
    }
  }
  return indices;
}

}  // namespace fatwood::kernels
