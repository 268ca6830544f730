// The functions that formulas use. This text also begins every generated CUDA kernel, so there it
// includes nothing. On the host the float forms have no branch or call, and loops over them are
// vectorised. They are within four units in the last place, and erf within 5e-7.
#ifndef FATWOOD_OPS_MATH_H
#define FATWOOD_OPS_MATH_H

#ifdef __CUDACC_RTC__
#define FATWOOD_MATH __device__ __forceinline__
#else
#define FATWOOD_MATH [[gnu::always_inline]] inline
#endif

namespace fatwood::ops {

#ifdef __CUDACC_RTC__

FATWOOD_MATH unsigned bits_of(float x) { return __float_as_uint(x); }
FATWOOD_MATH float float_of(unsigned bits) { return __uint_as_float(bits); }

#define FATWOOD_BOTH(name, library)                          \
  FATWOOD_MATH float name(float x) { return library##f(x); } \
  FATWOOD_MATH double name(double x) { return library(x); }
FATWOOD_BOTH(absolute, fabs)
FATWOOD_BOTH(square_root, sqrt)
FATWOOD_BOTH(exponential, exp)
FATWOOD_BOTH(logarithm, log)
FATWOOD_BOTH(hyperbolic_tangent, tanh)
FATWOOD_BOTH(error_function, erf)

#else

FATWOOD_MATH unsigned bits_of(float x) { return __builtin_bit_cast(unsigned, x); }
FATWOOD_MATH float float_of(unsigned bits) { return __builtin_bit_cast(float, bits); }

FATWOOD_MATH double absolute(double x) { return __builtin_fabs(x); }
FATWOOD_MATH double square_root(double x) { return __builtin_sqrt(x); }
FATWOOD_MATH double exponential(double x) { return __builtin_exp(x); }
FATWOOD_MATH double logarithm(double x) { return __builtin_log(x); }
FATWOOD_MATH double hyperbolic_tangent(double x) { return __builtin_tanh(x); }
FATWOOD_MATH double error_function(double x) { return __builtin_erf(x); }

FATWOOD_MATH float absolute(float x) { return __builtin_fabsf(x); }
FATWOOD_MATH float square_root(float x) { return __builtin_sqrtf(x); }

// e^x = 2^n e^r, with Taylor's series for e^r. The power is applied in two halves, so that results
// overflow and underflow by themselves.
FATWOOD_MATH float exponential(float x) {
  x = x > 90 ? 90 : x;
  const bool vanishes = x < -104;
  x = vanishes ? 0 : x;  // Arithmetic that underflows is slow, and masks are full of such values.
  const float shifted = x * 1.44269504f + 0x1.8p23f;
  const float n = shifted - 0x1.8p23f;
  const float r = x - n * 0.693359375f + n * 2.12194440e-4f;
  float sum = r * (1.0f / 5040) + 1.0f / 720;
  sum = ((((sum * r + 1.0f / 120) * r + 1.0f / 24) * r + 1.0f / 6) * r + 0.5f) * r * r + r + 1;
  const unsigned biased = bits_of(shifted) - bits_of(0x1.8p23f) + 254;
  return vanishes ? 0 : sum * float_of(biased / 2 << 23) * float_of((biased - biased / 2) << 23);
}

// With x = 2^n m and m near 1, log m = 2 artanh((m - 1) / (m + 1)).
FATWOOD_MATH float logarithm(float x) {
  const bool is_tiny = x < 0x1p-126f;
  const unsigned bits = bits_of(is_tiny ? x * 0x1p23f : x);
  const int n = static_cast<int>(bits - bits_of(0.70710678f)) >> 23;
  const float m = float_of(bits - (static_cast<unsigned>(n) << 23));
  // 2s = f - sf, and f is exact. So are the products with the first part of log 2.
  const float f = m - 1, s = f / (m + 1), z = s * s,
              power = static_cast<float>(is_tiny ? n - 23 : n);
  const float series = (((z * (2.0f / 9) + 2.0f / 7) * z + 2.0f / 5) * z + 2.0f / 3) * z;
  const float result = power * 0.693145752f + (f - (s * (f - series) - power * 1.42860677e-6f));
  const float special = x == 0 ? -__builtin_inff() : x < 0 ? __builtin_nanf("") : x;
  return x > 0 && x < __builtin_inff() ? result : special;
}

// Taylor's series near 0, where the form with e^x would cancel.
FATWOOD_MATH float hyperbolic_tangent(float x) {
  const float size = absolute(x), z = x * x;
  const float series =
      (((z * (-1382.0f / 155925) + 62.0f / 2835) * z - 17.0f / 315) * z + 2.0f / 15) * z;
  const float near = (series - 1.0f / 3) * z * size + size;
  const float far = 1 - 2 / (exponential(2 * (size > 10 ? 10 : size)) + 1);
  return __builtin_copysignf(size < 0.35f ? near : far, x);
}

// A ratio of polynomials, fitted for the least relative error up to 3.9. By 4.2 it has passed 1.
FATWOOD_MATH float error_function(float x) {
  x = x > 4.2f ? 4.2f : x;
  x = x < -4.2f ? -4.2f : x;
  const float z = x * x;
  const float high = (z * 2.06642676e-6f + 2.85061687e-4f) * z + 3.73842008e-3f;
  const float above = ((high * z + 0.0526682921f) * z + 0.189668834f) * z + 1.12837911f;
  const float low = (z * 3.8269518e-5f + 1.1573903e-3f) * z + 0.0149144232f;
  const float below = ((low * z + 0.113819741f) * z + 0.501422405f) * z + 1;
  const float ratio = x * above / below, capped = ratio > 1 ? 1 : ratio;
  return capped < -1 ? -1 : capped;
}

// The normal distribution's share below x. 1 + erf would cancel in its tail, so this is a power of
// 2. Both polynomials are fitted. It is within 2e-7, and in the tail within a relative 3e-4.
FATWOOD_MATH float normal_share(float x) {
  const float size = absolute(x), s = size > 6 ? 6 : size;
  const float high = ((s * -8.46983596e-7f + 1.49339658e-5f) * s - 6.94700648e-5f) * s;
  const float middle = (((high - 4.12545982e-4f) * s + 7.4036913e-3f) * s - 0.052709356f) * s;
  const float power = ((middle - 0.459148288f) * s - 1.15111053f) * s;
  const float shifted = power + (0x1.8p23f + 126), r = power - (shifted - (0x1.8p23f + 126));
  const float upper = (r * 1.32647273e-3f + 9.67151305e-3f) * r + 0.0555073375f;
  const float sum = ((upper * r + 0.240222421f) * r + 0.693146978f) * r + 1;
  const float tail = size > 6 ? 0 : sum * float_of(bits_of(shifted) << 23);
  return x < 0 ? tail : 1 - tail;
}

// Beside 1, e^-x cannot underflow, so a shorter form of it will do. Its polynomial is fitted too.
FATWOOD_MATH float logistic(float x) {
  x = x > 80 ? 80 : x;
  x = x < -89 ? -89 : x;
  const float shifted = x * -1.44269504f + (0x1.8p23f + 127);
  const float n = shifted - (0x1.8p23f + 127);
  const float r = n * 2.12194440e-4f - (n * 0.693359375f + x);
  const float high = (r * 8.29031784e-3f + 0.0418980047f) * r + 0.166676372f;
  const float sum = ((high * r + 0.499991477f) * r + 0.999999702f) * r + 1;
  return 1 / (sum * float_of(bits_of(shifted) << 23) + 1);
}

#endif

// Rounds once where torch's own kernel does. CUDA kernels contract nothing else, so that two steps
// round as two kernels would.
template <typename R>
FATWOOD_MATH R multiply_add(R a, R b, R c) {
#ifdef __CUDACC_RTC__
  return fma(a, b, c);
#else
  return a * b + c;
#endif
}

// As in torch, a NaN on either side is the result. Of two zeros, it is the second.
template <typename R>
FATWOOD_MATH R maximum(R a, R b) {
  return a != a || a > b ? a : b;
}

template <typename R>
FATWOOD_MATH R minimum(R a, R b) {
  return a != a || a < b ? a : b;
}

template <typename R>
FATWOOD_MATH R logistic(R x) {
  return 1 / (1 + exponential(-x));
}

template <typename R>
FATWOOD_MATH R normal_share(R x) {
  return R(0.5) * (1 + error_function(x * R(0.7071067811865476)));
}

// Six times the hard sigmoid. It keeps a NaN.
template <typename R>
FATWOOD_MATH R ramp(R x) {
  const R shifted = x + 3, above = shifted < 0 ? 0 : shifted;
  return above > 6 ? 6 : above;
}

template <typename R>
FATWOOD_MATH R silu_slope(R x, R logistic_of_x) {
  return logistic_of_x * (1 + x * (1 - logistic_of_x));
}

template <typename R>
FATWOOD_MATH R gelu_slope(R x, R tangent) {
  const R inner_slope = R(0.7978845608028654) * (1 + R(3 * 0.044715) * x * x);
  return R(0.5) * (1 + tangent) + R(0.5) * x * (1 - tangent * tangent) * inner_slope;
}

// The 16-bit types as their bits. Both round to the nearest, and ties to even.

FATWOOD_MATH float from_bfloat16(unsigned short bits) {
  return float_of(static_cast<unsigned>(bits) << 16);
}

FATWOOD_MATH unsigned short to_bfloat16(float x) {
  return x != x ? 0x7fc0 : (bits_of(x) + 0x7fff + (bits_of(x) >> 16 & 1)) >> 16;
}

FATWOOD_MATH float from_float16(unsigned short bits) {
  const unsigned size = bits & 0x7fff, sign = static_cast<unsigned>(bits & 0x8000) << 16;
  const unsigned normal = (size << 13) + ((size >= 0x7c00 ? 224u : 112u) << 23);
  const unsigned subnormal = bits_of(static_cast<float>(static_cast<int>(size)) * 0x1p-24f);
  return float_of(sign | (size < 0x400 ? subnormal : normal));
}

FATWOOD_MATH unsigned short to_float16(float x) {
  const unsigned size = bits_of(x) & 0x7fffffff;
  const unsigned normal = (size - (112u << 23) + 0xfff + (size >> 13 & 1)) >> 13;
  const unsigned subnormal = bits_of(float_of(size) + 0.5f) - bits_of(0.5f);
  const unsigned finite = size < (113u << 23) ? subnormal : normal < 0x7c00 ? normal : 0x7c00;
  return (bits_of(x) >> 16 & 0x8000) | (x != x ? 0x7e00 : finite);
}

}  // namespace fatwood::ops

#endif
