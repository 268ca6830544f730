// A quantised matrix, as docs/formats.md lays it out. Kernels read it where it lies in its file.
#pragma once

#include "csrc/kernels/argument.h"

namespace fatwood::kernels::quantized {

inline constexpr int64_t kPanel = 32;  // Rows whose codes lie together.
inline constexpr int64_t kRun = 32;    // Columns that always share a scale.

// An element is (code - zero) scale. A row is an output of its layer.
struct Weight {
  // `parts` lists its tensors, and `form` its rows, columns, bits and the columns of a group. With
  // `is_scaled` the parts are codes, scales and perhaps zeros. Otherwise they are codes, and each
  // row's zero and total as int32.
  Weight(const Argument& parts, const Argument& form, bool is_scaled = true);

  int64_t panels() const { return (rows + kPanel - 1) / kPanel; }
  int64_t runs() const { return (columns + kRun - 1) / kRun; }
  int32_t middle() const { return 1 << (bits - 1); }  // The zero, if it has none.

  const uint8_t* codes_of(int64_t panel, int64_t run) const {
    return codes + (panel * runs() + run) * (kPanel * kRun / 8 * bits);
  }

  // Where a panel's scales and zeros for that run begin.
  int64_t place_of(int64_t panel, int64_t run) const {
    return (panel * groups + run / group_runs) * kPanel;
  }

  void read_row(int64_t row, float* out) const;

  int64_t rows, columns, bits, group_runs, groups;
  const uint8_t* codes;
  const float *scales = nullptr, *zeros = nullptr;
  const BFloat16* narrow_scales = nullptr;  // In place of `scales`.
  const int32_t *row_zeros = nullptr, *row_totals = nullptr;

 private:
  Tensor parts_[3];
};

}  // namespace fatwood::kernels::quantized
