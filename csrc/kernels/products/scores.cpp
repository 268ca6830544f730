#include "csrc/kernels/products/scores.h"

#include <cmath>

#include "csrc/kernels/rows.h"

namespace fatwood::kernels {
namespace {

// Scales and masks a row, and returns how much of it to work on. That is whole registers, so that
// no loop has a remainder.
FATWOOD_INLINE int64_t adjust(const Scores& scores, int64_t row) {
  float* const line = scores.data + row * scores.pitch;
  const int64_t seen = std::min(scores.seen + row, scores.columns);
  const int64_t count = round_up(scores.columns, 8);
  const float scale = scores.scale;
  const float* const masks = scores.mask.data ? scores.mask.from(row, 0).data : nullptr;
  if (!masks) {
    FATWOOD_VECTORISE
    for (int64_t j = 0; j < seen; ++j) {
      line[j] *= scale;
    }
  } else if (scores.mask.column_stride == 1) {
    FATWOOD_VECTORISE
    for (int64_t j = 0; j < seen; ++j) {
      line[j] = line[j] * scale + masks[j];
    }
  } else {
    for (int64_t j = 0; j < seen; ++j) {
      line[j] = line[j] * scale + masks[j * scores.mask.column_stride];
    }
  }
  std::fill(line + seen, line + count, -INFINITY);
  return count;
}

}  // namespace

void weigh(const Scores& scores, float* log_totals, int64_t stride) {
  for_rows(scores.rows, 0, [=](int64_t row) FATWOOD_LAMBDA {
    float* const line = scores.data + row * scores.pitch;
    const int64_t count = adjust(scores, row);
    const float found = largest(line, count), top = found == -INFINITY ? 0 : found;
    const auto sum = static_cast<float>(sum_of(count, [=](int64_t j) FATWOOD_LAMBDA {
      return line[j] = ops::exponential(line[j] - top);
    }));
    const float total = sum == 0 ? 1 : sum;
    log_totals[row * stride] = top + std::log(total);
    FATWOOD_VECTORISE
    for (int64_t j = 0; j < count; ++j) {
      line[j] *= 1 / total;
    }
  });
}

void weigh_backward(const Scores& scores, Matrix log_totals, float* slopes) {
  for_rows(scores.rows, 0, [=](int64_t row) FATWOOD_LAMBDA {
    float *const p = scores.data + row * scores.pitch, *const g = slopes + row * scores.pitch;
    const int64_t count = adjust(scores, row);
    std::fill(g + scores.columns, g + count, 0.0f);
    const float shift = *log_totals.from(row, 0).data, scale = scores.scale;
    // The shift is the sum of the largest score and the total's logarithm, whose digits it has
    // lost if that score is large, as under a mask of -1e9. So the weights need a total anew.
    const double sum = sum_of(
        count, [=](int64_t j) FATWOOD_LAMBDA { return p[j] = ops::exponential(p[j] - shift); });
    const auto total = static_cast<float>(sum == 0 ? 1 : sum);
    const auto mean = static_cast<float>(
        sum_of(count, [=](int64_t j) FATWOOD_LAMBDA { return g[j] * (p[j] /= total); }));
    FATWOOD_VECTORISE
    for (int64_t j = 0; j < count; ++j) {
      g[j] = (g[j] - mean) * p[j] * scale;
    }
  });
}

}  // namespace fatwood::kernels
