// The right side of several of attention's products, packed once. Their sums are float32.
#pragma once

#include <algorithm>

#include "csrc/kernels/products/bfloat16/pairs.h"
#include "csrc/kernels/products/blocks.h"
#include "csrc/kernels/products/panels.h"

namespace fatwood::kernels {

template <typename T>
class Factor {
 public:
  // Floats need not be packed, if the products have too few rows to repay that.
  Factor(int64_t depth, int64_t columns, bool packs = true)
      : packs_(packs || kIsNarrow), panels_(packs_ ? packed_floats<T>(depth, columns) : 0) {}

  void set(MatrixOf<T> b, int64_t depth, int64_t columns) {
    b_ = b, height_ = kIsNarrow ? pieces_of(depth, 2) : depth;
    if constexpr (kIsNarrow) {
      pairs::pack_panels(b, depth, columns, panels_.data());
    } else if (packs_) {
      pack_panels(b, depth, columns, panels_.data());
    }
  }

  // With its first `k` rows and `n` columns. Only a packed one can add to `out`.
  void multiply(MatrixOf<T> a, Matrix out, int64_t m, int64_t n, int64_t k,
                bool adds = false) const {
    float* const to = const_cast<float*>(out.data);
    if (!packs_) {
      return kernels::multiply(ProductOf<T, float>{a, b_, nullptr, to, out.row_stride, m, n, k});
    }
    const int64_t depth = kIsNarrow ? even_step(k, 4 * kBlockDepth, 2) : even_step(k, kBlockDepth);
    for (int64_t j = 0; j < n; j += kColumns) {
      for (int64_t first = 0; first < k; first += depth) {
        multiply_part(a.from(0, first), first, j, adds || first > 0, out.from(0, j), m,
                      std::min(kColumns, n - j), std::min(depth, k - first));
      }
    }
  }

 private:
  static constexpr bool kIsNarrow = !std::is_same_v<T, float>;
  static constexpr int64_t kColumns = 2 * kBlockColumns;

  void multiply_part(MatrixOf<T> a, int64_t row, int64_t column, bool adds, Matrix out, int64_t m,
                     int64_t n, int64_t k) const {
    const float* const panels = panels_.data() + column * height_;
    const Matrix start = adds ? out : Matrix{};
    float* const to = const_cast<float*>(out.data);
    if constexpr (kIsNarrow) {
      const bool has_strips = a.column_stride != 1;
      const Scratch strips(has_strips ? packed_floats<T>(k, m) : 0);
      if (has_strips) {
        pairs::pack_strips(a, m, k, strips.data());
        a.data = reinterpret_cast<const T*>(strips.data());
      }
      pairs::multiply_block({a, has_strips, panels + row / 2 * pairs::kPanel, height_, start, to,
                             false, out.row_stride, m, n, k});
    } else {
      multiply_block(
          {a, panels + row * panel_width(), height_, start, to, out.row_stride, m, n, k});
    }
  }

  MatrixOf<T> b_{};
  int64_t height_ = 0;
  bool packs_;
  Scratch panels_;
};

}  // namespace fatwood::kernels
