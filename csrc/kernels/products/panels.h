// Copies the factors of a product into the order in which gemm.cpp reads them.
#pragma once

#include <algorithm>
#include <cstring>

#include "csrc/kernels/products/gemm.h"
#include "ops/isa.h"

namespace fatwood::kernels::panels {

constexpr int64_t kRows = 6;  // Of a strip of `a`.

template <int kWidth>
struct Lanes {
  typedef float Vector __attribute__((vector_size(kWidth * 4), aligned(4), may_alias));
};

using Four = Lanes<4>::Vector;

// Four rows of four become four columns.
FATWOOD_INLINE void transpose(const float* from, int64_t from_stride, float* to,
                              int64_t to_stride) {
  Four rows[4], pairs[4];
  for (int i = 0; i < 4; ++i) {
    rows[i] = *reinterpret_cast<const Four*>(from + i * from_stride);
  }
  for (int i = 0; i < 4; i += 2) {
    pairs[i] = __builtin_shufflevector(rows[i], rows[i + 1], 0, 4, 1, 5);
    pairs[i + 1] = __builtin_shufflevector(rows[i], rows[i + 1], 2, 6, 3, 7);
  }
  for (int i = 0; i < 2; ++i) {
    *reinterpret_cast<Four*>(to + 2 * i * to_stride) =
        __builtin_shufflevector(pairs[i], pairs[i + 2], 0, 1, 4, 5);
    *reinterpret_cast<Four*>(to + (2 * i + 1) * to_stride) =
        __builtin_shufflevector(pairs[i], pairs[i + 2], 2, 3, 6, 7);
  }
}

// Into `depth` rows of `kPanel`, with zeros past `columns`.
template <int kPanel>
FATWOOD_INLINE void pack_panel(Matrix b, int64_t depth, int64_t columns, float* to) {
  if (columns < kPanel) {
    std::memset(to, 0, depth * kPanel * sizeof(float));
  }
  const bool transposes = b.row_stride == 1;
  const int64_t even_depth = transposes ? depth / 4 * 4 : 0, even_columns = columns / 4 * 4;
  for (int64_t j = 0; j < even_columns; j += 4) {
    for (int64_t k = 0; k < even_depth; k += 4) {
      transpose(b.from(k, j).data, b.column_stride, to + k * kPanel + j, kPanel);
    }
  }
  for (int64_t k = even_columns == columns ? even_depth : 0; k < depth; ++k) {
    for (int64_t j = k < even_depth ? even_columns : 0; j < columns; ++j) {
      to[k * kPanel + j] = *b.from(k, j).data;
    }
  }
}

template <int kPanel>
FATWOOD_INLINE void pack_block(Matrix b, int64_t depth, int64_t columns, float* to) {
  const int64_t copied = b.column_stride == 1 ? columns / kPanel * kPanel : 0;
  for (int64_t k = 0; copied && k < depth; ++k) {
    for (int64_t j = 0; j < copied; j += kPanel) {
      std::memcpy(to + j * depth + k * kPanel, b.from(k, j).data, kPanel * sizeof(float));
    }
  }
  for (int64_t j = copied; j < columns; j += kPanel) {
    pack_panel<kPanel>(b.from(0, j), depth, std::min<int64_t>(kPanel, columns - j), to + j * depth);
  }
}

// Each strip of `kRows` rows of `a`, column by column. `rows` is a multiple of that.
FATWOOD_INLINE void pack_strips(Matrix a, int64_t rows, int64_t depth, float* to) {
  if (a.row_stride == 1) {
    constexpr int64_t kStreams = 8;  // As many as the processor fetches ahead by itself.
    for (int64_t first = 0; first < depth; first += kStreams) {
      for (int64_t i = 0; i < rows; i += kRows) {
        for (int64_t k = first; k < std::min(first + kStreams, depth); ++k) {
          std::memcpy(to + i * depth + k * kRows, a.from(i, k).data, kRows * sizeof(float));
        }
      }
    }
    return;
  }
  const int64_t even_depth = a.column_stride == 1 ? depth / 4 * 4 : 0;
  for (int64_t i = 0; i < rows; i += kRows, to += kRows * depth) {
    for (int64_t k = 0; k < even_depth; k += 4) {
      transpose(a.from(i, k).data, a.row_stride, to + k * kRows, kRows);
      transpose(a.from(i + kRows - 4, k).data, a.row_stride, to + k * kRows + kRows - 4, kRows);
    }
    for (int64_t k = even_depth; k < depth; ++k) {
      for (int64_t row = 0; row < kRows; ++row) {
        to[k * kRows + row] = *a.from(i + row, k).data;
      }
    }
  }
}

}  // namespace fatwood::kernels::panels
