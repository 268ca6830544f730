// The arithmetic that batch norm and group norm share, over planes that may be as small as 7 x 7.
#pragma once

#include "csrc/kernels/layers/loops.h"

namespace fatwood::kernels {

// `count` runs of `size` elements, which start `step` apart.
struct Planes {
  int64_t count, size, step;
};

// The sums of both parts of `term(i)`. Lanes go on from plane to plane, and are emptied into
// doubles often enough that a large plane loses no precision.
template <typename T, typename Term>
FATWOOD_INLINE Sums<double> sum_planes(Planes planes, Term term) {
  constexpr int kTurns = 32;
  Sums<double> total{};
  if (!kIsFloat<T> || planes.size < kLanes) {
    for (int64_t plane = 0; plane < planes.count; ++plane) {
      FATWOOD_SCALAR
      for (int64_t i = 0; i < planes.size; ++i) {
        const Sums<T> terms = term(plane * planes.step + i);
        total.plain += terms.plain;
        total.product += terms.product;
      }
    }
    return total;
  }
  double plain_totals[kLanes] = {}, product_totals[kLanes] = {};
  for (int64_t plane = 0, next = 0; plane < planes.count;) {
    T plain[kLanes] = {}, product[kLanes] = {};
    for (int turn = 0; turn < kTurns && plane < planes.count; ++turn) {
      const int64_t start = plane * planes.step;
      const auto add = [&](int64_t first, int32_t repeated) FATWOOD_LAMBDA {
        FATWOOD_LANES
        for (int32_t lane = 0; lane < kLanes; ++lane) {
          const Sums<T> terms = term(start + first + lane);
          plain[lane] += lane < repeated ? 0 : terms.plain;
          product[lane] += lane < repeated ? 0 : terms.product;
        }
      };
      if (const int64_t last = planes.size - kLanes; next < last) [[likely]] {
        add(next, 0);
        next += kLanes;
      } else {
        add(last, next - last);
        next = 0, ++plane;
      }
    }
    FATWOOD_LANES
    for (int64_t lane = 0; lane < kLanes; ++lane) {
      plain_totals[lane] += plain[lane];
      product_totals[lane] += product[lane];
    }
  }
  for (int64_t lane = 0; lane < kLanes; ++lane) {
    total.plain += plain_totals[lane];
    total.product += product_totals[lane];
  }
  return total;
}

struct Moments {
  // From the sums of the distances from `centre`, and of their squares.
  FATWOOD_INLINE static Moments around(double centre, Sums<double> sums, double count) {
    const double offset = sums.plain / count, variance = sums.product / count - offset * offset;
    return {centre + offset, variance < 0 ? 0 : variance};
  }

  // The variance cancels unless the centre was within a deviation of the mean. Then it takes a
  // second pass, from the mean.
  FATWOOD_INLINE bool is_far_from(double centre) const {
    return (mean - centre) * (mean - centre) > variance;
  }

  double mean, variance;
};

template <typename T>
FATWOOD_INLINE Moments moments_of(const T* x, Planes planes) {
  const auto count = static_cast<double>(planes.count * planes.size);
  const int64_t middle = planes.count / 2 * planes.step, last = (planes.count - 1) * planes.step;
  T centre = typical_of(x[planes.size / 3], x[middle + planes.size / 2], x[last + planes.size - 1]);
  for (bool is_final = false;; is_final = true) {
    const Sums<double> sums = sum_planes<T>(planes, [=](int64_t i) FATWOOD_LAMBDA {
      return Sums<T>{x[i] - centre, (x[i] - centre) * (x[i] - centre)};
    });
    const Moments moments = Moments::around(centre, sums, count);
    if (is_final || !moments.is_far_from(centre)) {
      return moments;
    }
    centre = static_cast<T>(moments.mean);
  }
}

// The sums of the gradient, and of its product with the centred input.
template <typename T>
FATWOOD_INLINE Sums<double> sum_gradients(const T* g, const T* x, T mean, Planes planes) {
  return sum_planes<T>(
      planes, [=](int64_t i) FATWOOD_LAMBDA { return Sums<T>{g[i], g[i] * (x[i] - mean)}; });
}

// It centres before it scales, since x * scale and mean * scale would cancel.
template <typename T>
struct Affine {
  // The shift makes up for the rounding of the mean.
  FATWOOD_INLINE static Affine of(double mean, double scale, double bias) {
    const auto centre = static_cast<T>(mean);
    return {centre, static_cast<T>(scale), static_cast<T>(bias - (mean - centre) * scale)};
  }

  FATWOOD_INLINE T operator()(T x) const { return (x - centre) * scale + shift; }

  T centre, scale, shift;
};

template <typename T>
FATWOOD_INLINE void transform_plane(const T* x, T* out, int64_t size, Affine<T> affine) {
  for_overlapping(size, [=](int64_t i) FATWOOD_LAMBDA { out[i] = affine(x[i]); });
}

// An input's gradient: `scale` times the given one, less what reaches it through the statistics.
template <typename T>
FATWOOD_INLINE void differentiate_plane(const T* g, const T* x, T* out, int64_t size, T scale,
                                        Affine<T> through_statistics) {
  for_overlapping(
      size, [=](int64_t i) FATWOOD_LAMBDA { out[i] = g[i] * scale - through_statistics(x[i]); });
}

}  // namespace fatwood::kernels
