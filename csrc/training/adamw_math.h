// The arithmetic of AdamW, which the CPU and the GPU share.
#pragma once

#include <cmath>
#include <cstdint>
#include <type_traits>

#ifdef __CUDACC__
#define FATWOOD_ON_BOTH __host__ __device__ __forceinline__
#else
#define FATWOOD_ON_BOTH [[gnu::always_inline]] inline
#endif

namespace fatwood::training {

enum class Precision : int32_t { kFloat64, kFloat32, kFloat16, kBFloat16 };

struct AdamWRates {
  double decay;  // What weight decay leaves of a parameter.
  double beta1;
  double beta2;
  double eps;
  bool maximize;
};

// One parameter and its state, as arrays whose elements are in the same order.
struct AdamWArrays {
  void* param;
  const void* grad;
  void* exp_avg;
  void* exp_avg_sq;
  void* max_exp_avg_sq;  // Null without AMSGrad.
  int64_t size;
  double step_size;        // The learning rate, over the first moment's bias correction.
  double correction_sqrt;  // The root of the second moment's bias correction.
  Precision precision;
};

template <typename Real>
FATWOOD_ON_BOTH Real square_root(Real value) {
#if defined(__clang__) && !defined(__CUDACC__)
  return __builtin_elementwise_sqrt(value);  // It sets no errno, so the loop can be vectorised.
#else
  return std::sqrt(value);
#endif
}

template <typename Stored, bool kAmsgrad>
FATWOOD_ON_BOTH void adamw_loop(const AdamWArrays& arrays, const AdamWRates& rates, int64_t begin,
                                int64_t end, int64_t stride) {
  using Real = std::conditional_t<std::is_same_v<Stored, double>, double, float>;
  auto* const param = static_cast<Stored*>(arrays.param);
  const auto* const grad = static_cast<const Stored*>(arrays.grad);
  auto* const exp_avg = static_cast<Stored*>(arrays.exp_avg);
  auto* const exp_avg_sq = static_cast<Stored*>(arrays.exp_avg_sq);
  [[maybe_unused]] auto* const max_exp_avg_sq = static_cast<Stored*>(arrays.max_exp_avg_sq);
  const auto sign = static_cast<Real>(rates.maximize ? -1 : 1);
  const auto decay = static_cast<Real>(rates.decay);
  const auto rate1 = static_cast<Real>(1 - rates.beta1);
  const auto beta2 = static_cast<Real>(rates.beta2);
  const auto rate2 = static_cast<Real>(1 - rates.beta2);
  const auto eps = static_cast<Real>(rates.eps);
  const auto step_size = static_cast<Real>(arrays.step_size);
  const auto correction = static_cast<Real>(arrays.correction_sqrt);

  for (int64_t i = begin; i < end; i += stride) {
    const Real g = sign * static_cast<Real>(grad[i]);
    Real m = static_cast<Real>(exp_avg[i]);
    // As torch's lerp, which works from the nearer end.
    m = rate1 < Real(0.5) ? m + rate1 * (g - m) : g - (g - m) * (1 - rate1);
    Real v = beta2 * static_cast<Real>(exp_avg_sq[i]) + rate2 * g * g;
    exp_avg[i] = static_cast<Stored>(m);
    exp_avg_sq[i] = static_cast<Stored>(v);
    if constexpr (kAmsgrad) {
      const auto largest = static_cast<Real>(max_exp_avg_sq[i]);
      v = largest > v || largest != largest ? largest : v;  // Keeps a NaN on either side.
      max_exp_avg_sq[i] = static_cast<Stored>(v);
    }
    const Real update = step_size * m / (square_root(v) / correction + eps);
    param[i] = static_cast<Stored>(decay * static_cast<Real>(param[i]) - update);
  }
}

template <typename Stored>
FATWOOD_ON_BOTH void adamw_typed(const AdamWArrays& arrays, const AdamWRates& rates, int64_t begin,
                                 int64_t end, int64_t stride) {
  if (arrays.max_exp_avg_sq) {
    adamw_loop<Stored, true>(arrays, rates, begin, end, stride);
  } else {
    adamw_loop<Stored, false>(arrays, rates, begin, end, stride);
  }
}

// Updates the elements begin, begin + stride and so on, up to end. Each device has its own
// classes for the 16-bit floats.
template <typename Half, typename BrainHalf>
FATWOOD_ON_BOTH void adamw_update(const AdamWArrays& arrays, const AdamWRates& rates, int64_t begin,
                                  int64_t end, int64_t stride) {
  switch (arrays.precision) {
    case Precision::kFloat64:
      return adamw_typed<double>(arrays, rates, begin, end, stride);
    case Precision::kFloat32:
      return adamw_typed<float>(arrays, rates, begin, end, stride);
    case Precision::kFloat16:
      return adamw_typed<Half>(arrays, rates, begin, end, stride);
    case Precision::kBFloat16:
      return adamw_typed<BrainHalf>(arrays, rates, begin, end, stride);
  }
}

}  // namespace fatwood::training
