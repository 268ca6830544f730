#include "csrc/kernels/products/attention/scores.h"

#include <algorithm>
#include <cmath>

// clang-format off
#include "csrc/kernels/vectors.h"
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "csrc/kernels/products/attention/scores.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace fatwood::kernels::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;
constexpr hn::ScalableTag<float> d;
using Vector = hn::Vec<decltype(d)>;
constexpr int64_t kWidth = hn::MaxLanes(d);

// Sums are taken in blocks of this length, so that a long row loses no precision.
constexpr int64_t kBlock = 64 * kWidth;

// e^x = 2^n 2^r, for an x that is not far above 0. Rounding x log2(e) costs digits only where the
// result is too small to count in a total. Arithmetic that underflows is slow, so those vanish.
HWY_INLINE Vector exponential(Vector x) {
  constexpr hn::RebindToUnsigned<decltype(d)> bits;
  const auto vanishes = hn::Lt(x, hn::Set(d, -80.0f));
  const Vector log2_e = hn::Set(d, 1.44269504f), shift = hn::Set(d, 0x1.8p23f + 127);
  x = hn::IfThenZeroElse(vanishes, x);
  const Vector shifted = hn::MulAdd(x, log2_e, shift);
  const Vector r = hn::MulAdd(x, log2_e, hn::Sub(shift, shifted));
  // The polynomial of its degree with the least relative error, which is 9e-8.
  Vector sum = hn::Set(d, 0.00132647273f);
  for (const float term : {0.00967151305f, 0.0555073375f, 0.240222421f, 0.693146978f, 1.0f}) {
    sum = hn::MulAdd(sum, r, hn::Set(d, term));
  }
  const Vector power = hn::BitCast(d, hn::ShiftLeft<23>(hn::BitCast(bits, shifted)));
  return hn::IfThenZeroElse(vanishes, hn::Mul(sum, power));
}

// One row, of which the loops take whole registers.
struct Row {
  Row(const Scores& scores, int64_t row)
      : line(scores.data + row * scores.pitch),
        seen(std::min(scores.seen + row, scores.columns)),
        count(round_up(seen, kWidth)) {}

  // Of a causal row, which the next product reads as far as the block's last.
  void clear_rest(float* data, int64_t columns) const {
#pragma GCC unroll 1
    for (int64_t j = count; j < columns; j += kWidth) {
      hn::Store(hn::Zero(d), d, data + j);
    }
  }

  float* line;
  int64_t seen, count;
};

// Scales and masks a row, and returns its largest score. That may miss a NaN, which then spreads
// through the total. `spare` has room for a row.
HWY_NOINLINE float adjust(const Scores& scores, int64_t number, float* spare) {
  const Row row(scores, number);
  const float* masks = scores.mask.data ? scores.mask.from(number, 0).data : nullptr;
  if (masks && scores.mask.column_stride != 1) {
#pragma GCC unroll 1
    for (int64_t j = 0; j < row.seen; ++j) {
      spare[j] = masks[j * scores.mask.column_stride];
    }
    masks = spare;
  }
  const Vector scale = hn::Set(d, scores.scale), least = hn::Set(d, -INFINITY);
  Vector tops[] = {least, least};
  int64_t j = 0;
#pragma GCC unroll 1
  for (; j + 2 * kWidth <= row.seen; j += 2 * kWidth) {
    for (int half = 0; half < 2; ++half) {
      const int64_t place = j + half * kWidth;
      const Vector product = hn::Load(d, row.line + place);
      const Vector score =
          masks ? hn::MulAdd(product, scale, hn::LoadU(d, masks + place)) : hn::Mul(product, scale);
      hn::Store(score, d, row.line + place);
      tops[half] = hn::Max(score, tops[half]);
    }
  }
#pragma GCC unroll 1
  for (; j < row.seen; j += kWidth) {
    const Vector added = masks ? hn::LoadN(d, masks + j, row.seen - j) : hn::Zero(d);
    const Vector score = hn::IfThenElse(hn::FirstN(d, row.seen - j),
                                        hn::MulAdd(hn::Load(d, row.line + j), scale, added), least);
    hn::Store(score, d, row.line + j);
    tops[0] = hn::Max(score, tops[0]);
  }
  return hn::ReduceMax(d, hn::Max(tops[0], tops[1]));
}

// Returns the total, or 1 in place of 0.
HWY_INLINE float exponentiate(const Row& row, float top) {
  const Vector shift = hn::Set(d, top);
  Vector total = hn::Zero(d);
  for (int64_t first = 0; first < row.count; first += kBlock) {
    Vector sum = hn::Zero(d);
#pragma GCC unroll 2
    for (int64_t j = first; j < std::min(first + kBlock, row.count); j += kWidth) {
      const Vector weight = exponential(hn::Sub(hn::Load(d, row.line + j), shift));
      hn::Store(weight, d, row.line + j);
      sum = hn::Add(sum, weight);
    }
    total = hn::Add(total, sum);
  }
  const float found = hn::ReduceSum(d, total);
  return found == 0 ? 1 : found;
}

void draw(const Scores::Dropout& dropout, int64_t number, const Row& row, float* kept) {
  dropout.mask.write(dropout.place + number * dropout.row_stride, row.count, kept);
}

HWY_INLINE void drop(const Row& row, const float* kept, float* data) {
#pragma GCC unroll 1
  for (int64_t j = 0; j < row.count; j += kWidth) {
    hn::Store(hn::Mul(hn::Load(d, data + j), hn::Load(d, kept + j)), d, data + j);
  }
}

}  // namespace

void weigh(const Scores& scores, float* factors, float* log_totals, int64_t stride) {
  constexpr int64_t kGroup = 4;  // Rows take each pass together, so that their ends overlap.
  const Scratch spare(scores.pitch);
  for (int64_t first = 0; first < scores.rows; first += kGroup) {
    const int64_t count = std::min(kGroup, scores.rows - first);
    float tops[kGroup], totals[kGroup];
#pragma GCC unroll 1
    for (int64_t i = 0; i < count; ++i) {
      const float top = adjust(scores, first + i, spare.data());
      tops[i] = top == -INFINITY ? 0 : top;
    }
#pragma GCC unroll 1
    for (int64_t i = 0; i < count; ++i) {
      const Row row(scores, first + i);
      totals[i] = exponentiate(row, tops[i]);
      row.clear_rest(row.line, scores.columns);
      if (scores.dropout) {
        draw(*scores.dropout, first + i, row, spare.data());
        drop(row, spare.data(), row.line);
      }
    }
#pragma GCC unroll 1
    for (int64_t i = 0; i < count; ++i) {
      factors[first + i] = (scores.dropout ? scores.dropout->gain : 1) / totals[i];
      log_totals[(first + i) * stride] = tops[i] + std::log(totals[i]);
    }
  }
}

void scale_rows(const float* factors, int64_t rows, int64_t columns, float* out, int64_t stride) {
  for (int64_t row = 0; row < rows; ++row, out += stride) {
    const Vector factor = hn::Set(d, factors[row]);
    int64_t j = 0;
#pragma GCC unroll 1
    for (; j + kWidth <= columns; j += kWidth) {
      hn::StoreU(hn::Mul(hn::LoadU(d, out + j), factor), d, out + j);
    }
    if (j < columns) {
      hn::StoreN(hn::Mul(hn::LoadN(d, out + j, columns - j), factor), d, out + j, columns - j);
    }
  }
}

void weigh_backward(const Scores& scores, Matrix log_totals, float* slopes) {
  const Scratch spare(scores.pitch);
  const float gain = scores.dropout ? scores.dropout->gain : 1;
  for (int64_t number = 0; number < scores.rows; ++number) {
    const Row row(scores, number);
    float *const p = row.line, *const g = slopes + number * scores.pitch;
    adjust(scores, number, spare.data());
    // The shift is the sum of the largest score and the total's logarithm, whose digits it has
    // lost if that score is large, as under a mask of -1e9. So the weights need a total anew.
    const float inverse = 1 / exponentiate(row, *log_totals.from(number, 0).data);
    const int64_t last = row.count - kWidth;
    hn::Store(hn::IfThenElseZero(hn::FirstN(d, row.seen - last), hn::Load(d, g + last)), d,
              g + last);
    if (scores.dropout) {
      draw(*scores.dropout, number, row, spare.data());
      drop(row, spare.data(), g);
    }
    Vector total = hn::Zero(d);
    for (int64_t first = 0; first < row.count; first += kBlock) {
      Vector sum = hn::Zero(d);
#pragma GCC unroll 1
      for (int64_t j = first; j < std::min(first + kBlock, row.count); j += kWidth) {
        sum = hn::Add(sum, hn::Mul(hn::Load(d, p + j), hn::Load(d, g + j)));
      }
      total = hn::Add(total, sum);
    }
    const Vector mean = hn::Set(d, hn::ReduceSum(d, total) * inverse);
    const Vector factor = hn::Set(d, inverse * gain), scale = hn::Set(d, scores.scale);
#pragma GCC unroll 1
    for (int64_t j = 0; j < row.count; j += kWidth) {
      const Vector weight = hn::Mul(hn::Load(d, p + j), factor);
      hn::Store(weight, d, p + j);
      hn::Store(hn::Mul(hn::Mul(hn::Sub(hn::Load(d, g + j), mean), weight), scale), d, g + j);
    }
    if (scores.dropout) {
      drop(row, spare.data(), p);
    }
    row.clear_rest(p, scores.columns), row.clear_rest(g, scores.columns);
  }
}

}  // namespace fatwood::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace fatwood::kernels {

void weigh(const Scores& scores, float* factors, float* log_totals, int64_t stride) {
  FATWOOD_FOR_ISA(weigh)(scores, factors, log_totals, stride);
}

void scale_rows(const float* factors, int64_t rows, int64_t columns, float* out, int64_t stride) {
  FATWOOD_FOR_ISA(scale_rows)(factors, rows, columns, out, stride);
}

void weigh_backward(const Scores& scores, Matrix log_totals, float* slopes) {
  FATWOOD_FOR_ISA(weigh_backward)(scores, log_totals, slopes);
}

}  // namespace fatwood::kernels
#endif
