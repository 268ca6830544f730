#include "csrc/kernels/spatial/channels_last/transforms.h"

#include <algorithm>

// clang-format off
#include "csrc/kernels/vectors.h"
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "csrc/kernels/spatial/channels_last/transforms.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace fatwood::kernels::channels_last::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;
constexpr hn::ScalableTag<float> d;
using Vector = hn::Vec<decltype(d)>;
constexpr int64_t kWidth = hn::MaxLanes(d);

// The points are 0, 1, -1 and infinity for a side of 2, and 0, a, -a, b, -b and infinity for one of
// 4. These two round several times less than 1 and 2 do.
constexpr double kA = 0.625, kB = 1.5, kAA = kA * kA, kBB = kB * kB;

// What Lagrange's formula divides by at each.
constexpr double kAtZero = kAA * kBB, kAtA = 2 * kAA * (kAA - kBB), kAtB = 2 * kBB * (kBB - kAA);

HWY_INLINE Vector times(double factor, Vector x) { return hn::Mul(hn::Set(d, factor), x); }

HWY_INLINE Vector plus(Vector x, double factor, Vector y) {
  return hn::MulAdd(hn::Set(d, factor), y, x);
}

// Along one axis.
template <Transform kKind>
HWY_INLINE void change_for_two(const Vector* x, Vector* y) {
  if constexpr (kKind == Transform::kInputs) {
    y[0] = x[0] - x[2], y[1] = x[2] + x[1], y[2] = x[2] - x[1], y[3] = x[3] - x[1];
  } else if constexpr (kKind == Transform::kWeights) {
    const Vector even = times(0.5, x[0] + x[2]);
    y[0] = x[0], y[1] = plus(even, 0.5, x[1]), y[2] = plus(even, -0.5, x[1]), y[3] = x[2];
  } else if constexpr (kKind == Transform::kOutputs) {
    y[0] = x[0] + (x[1] + x[2]), y[1] = x[3] + (x[1] - x[2]);
  } else if constexpr (kKind == Transform::kOutputSlopes) {
    y[0] = x[0], y[1] = x[0] + x[1], y[2] = x[0] - x[1], y[3] = x[1];
  } else {
    const Vector even = times(0.5, x[1] + x[2]);
    y[0] = x[0] + even, y[1] = times(0.5, x[1] - x[2]), y[2] = x[3] + even;
  }
}

// The values at a point and at its negative.
HWY_INLINE void set_pair(Vector* y, Vector even, double factor, Vector odd) {
  y[0] = plus(even, factor, odd), y[1] = plus(even, -factor, odd);
}

template <Transform kKind>
HWY_INLINE void change_for_four(const Vector* x, Vector* y) {
  if constexpr (kKind == Transform::kInputs) {
    y[0] = plus(plus(x[4], -kAA - kBB, x[2]), kAtZero, x[0]);
    set_pair(y + 1, plus(x[4], -kBB, x[2]), kA, plus(x[3], -kBB, x[1]));
    set_pair(y + 3, plus(x[4], -kAA, x[2]), kB, plus(x[3], -kAA, x[1]));
    y[5] = plus(plus(x[5], -kAA - kBB, x[3]), kAtZero, x[1]);
  } else if constexpr (kKind == Transform::kWeights) {
    y[0] = times(1 / kAtZero, x[0]);
    set_pair(y + 1, times(1 / kAtA, plus(x[0], kAA, x[2])), kA / kAtA, x[1]);
    set_pair(y + 3, times(1 / kAtB, plus(x[0], kBB, x[2])), kB / kAtB, x[1]);
    y[5] = x[2];
  } else if constexpr (kKind == Transform::kOutputSlopes) {
    y[0] = x[0];
    set_pair(y + 1, plus(x[0], kAA, x[2]), kA, plus(x[1], kAA, x[3]));
    set_pair(y + 3, plus(x[0], kBB, x[2]), kB, plus(x[1], kBB, x[3]));
    y[5] = x[3];
  } else {
    const Vector even_a = x[1] + x[2], odd_a = x[1] - x[2], even_b = x[3] + x[4];
    const Vector odd_b = x[3] - x[4];
    if constexpr (kKind == Transform::kOutputs) {
      y[0] = x[0] + even_a + even_b;
      y[1] = plus(times(kA, odd_a), kB, odd_b);
      y[2] = plus(times(kAA, even_a), kBB, even_b);
      y[3] = plus(plus(x[5], kAA * kA, odd_a), kBB * kB, odd_b);
    } else {
      y[0] = plus(plus(times(1 / kAtZero, x[0]), 1 / kAtA, even_a), 1 / kAtB, even_b);
      y[1] = plus(times(kA / kAtA, odd_a), kB / kAtB, odd_b);
      y[2] = plus(plus(x[5], kAA / kAtA, even_a), kBB / kAtB, even_b);
    }
  }
}

template <Transform kKind, int kSide>
HWY_INLINE void change(const Vector* x, Vector* y) {
  kSide == 2 ? change_for_two<kKind>(x, y) : change_for_four<kKind>(x, y);
}

template <Transform kKind, int kSide, int kFrom, int kTo>
HWY_NOINLINE void change_square(const float* const* from, float* const* to, int64_t count,
                                const float* bias) {
  // The last register overlaps the one before it.
  for (int64_t next = 0; next < count; next += kWidth) {
    const int64_t first = std::min(next, count - kWidth);
    Vector halfway[kTo][6], x[6], y[6];
#pragma GCC unroll 1
    for (int column = 0; column < kFrom; ++column) {
      for (int row = 0; row < kFrom; ++row) {
        x[row] = hn::LoadU(d, from[row * kFrom + column] + first);
      }
      change<kKind, kSide>(x, y);
      for (int row = 0; row < kTo; ++row) {
        halfway[row][column] = y[row];
      }
    }
    const Vector start = bias ? hn::LoadU(d, bias + first) : hn::Zero(d);
#pragma GCC unroll 1
    for (int row = 0; row < kTo; ++row) {
      change<kKind, kSide>(halfway[row], y);
      for (int column = 0; column < kTo; ++column) {
        hn::StoreU(kKind == Transform::kOutputs ? y[column] + start : y[column], d,
                   to[row * kTo + column] + first);
      }
    }
  }
}

template <int kSide>
auto* function_for(Transform kind) {
  using enum Transform;
  constexpr int kPoints = kSide + 2;
  return kind == kInputs         ? change_square<kInputs, kSide, kPoints, kPoints>
         : kind == kWeights      ? change_square<kWeights, kSide, 3, kPoints>
         : kind == kOutputs      ? change_square<kOutputs, kSide, kPoints, kSide>
         : kind == kOutputSlopes ? change_square<kOutputSlopes, kSide, kSide, kPoints>
                                 : change_square<kWeightSlopes, kSide, kPoints, 3>;
}

}  // namespace

void transform(Transform kind, int64_t side, const float* const* from, float* const* to,
               int64_t count, const float* bias) {
  (side == 2 ? function_for<2>(kind) : function_for<4>(kind))(from, to, count, bias);
}

}  // namespace fatwood::kernels::channels_last::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace fatwood::kernels::channels_last {

void transform(Transform kind, int64_t side, const float* const* from, float* const* to,
               int64_t count, const float* bias) {
  FATWOOD_FOR_ISA(transform)(kind, side, from, to, count, bias);
}

}  // namespace fatwood::kernels::channels_last
#endif
