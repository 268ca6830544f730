// What the kernels that reduce some dimensions share.
#pragma once

#include "csrc/base/threads.h"
#include "csrc/kernels/kernel.h"

namespace fatwood::kernels {

struct Reduction {
  // `dims` is a number or a list. None and an empty list stand for all.
  Reduction(const Tensor& input, const Argument& dims, bool keeps_dims);

  // For the overloads (self) and (self, dtype), which reduce all, and (self, dim, keepdim, ...).
  explicit Reduction(const Call& call);

  bool reduces(int64_t dim) const { return mask >> dim & 1; }

  // The input, which must have its shape, as `count` dense rows of `length`.
  Tensor rows_of(const Tensor& input, Type type) const;

  // Makes a result from one value for each row.
  void give(Call& call, size_t index, const Tensor& values, Type type) const;

  // Calls `visit(row's index, row's first element)` on threads.
  template <typename T, typename Visit>
  void for_each_row(const Tensor& rows, Visit visit) const {
    const T* const first = rows.data<T>();
    parallel_for(0, count, grain(length), [&](int64_t begin, int64_t end) {
      for (int64_t row = begin; row < end; ++row) {
        visit(row, first + row * length);
      }
    });
  }

  uint64_t mask;
  Sizes sizes;  // Of the result.
  int64_t count = 1, length = 1;
};

}  // namespace fatwood::kernels
