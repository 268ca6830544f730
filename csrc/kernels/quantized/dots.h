// The innermost loops of the quantised products. A lane multiplies four neighbouring bytes of one
// row of the weight by four of the input, and adds them to its sum.
#pragma once

#include "csrc/kernels/quantized/weight.h"

namespace fatwood::kernels::quantized {

inline constexpr int64_t kStrip = 6;
inline constexpr int64_t kLine = kPanel * 4;  // Bytes.

// The processor's own prefetcher stops at the end of each page.
inline constexpr int64_t kAhead = 3072;

// A run of one row of the input. Those of a strip's rows lie side by side.
struct Run {
  int8_t values[kRun];
  float scale;
  int32_t start;  // What the weight's zero adds to a sum. In an exact product, the row's total.
};

inline int64_t first_run_of(int64_t row, int64_t runs) {
  return row / kStrip * runs * kStrip + row % kStrip;
}

// Rounds each run of a row to multiples of its largest magnitude over 127.
void round_row(const float* row, int64_t columns, int32_t zero, Run* runs);

// Some rows of the result, from the start of a strip, in the columns of one panel.
struct Dots {
  const Weight& weight;
  int64_t panel;
  const Run* runs;
  int64_t rows;
  const float* bias;   // For all columns, or null.
  int32_t input_zero;  // Of an exact product.
  void* out;           // At the first row's column 0. It is int32 if the weight has no scales.
  int64_t out_stride;
};

void multiply_panel(const Dots& dots);

// Its last step. `tile` has rows of kPanel results, of four bytes whatever their type, and is
// aligned as the widest register.
void store_tile(const Dots& dots, int64_t row, int64_t rows, const float* tile);

// Writes some runs of a panel as floats: a line of kPanel for each column of the weight.
void restore_panel(const Weight& weight, int64_t panel, int64_t first_run, int64_t runs, float* out,
                   int64_t pitch);

}  // namespace fatwood::kernels::quantized
