// The engine of the elementwise kernels. It converts tiles of the operands to a wide type, applies
// a loop to them, and converts its results back.
#pragma once

#include "csrc/kernels/kernel.h"
#include "csrc/kernels/rows.h"
#include "ops/formulas.h"

namespace fatwood::kernels {

// One for each wide type, or null. Each pointer that a loop gets can be read.
struct Loops {
  ops::Loop<float>* floats = nullptr;
  ops::Loop<double>* doubles = nullptr;
  ops::Loop<int64_t>* integers = nullptr;
  ops::Loop<uint8_t>* truths = nullptr;  // A shortcut for operands that are all bool tensors.
};

// For each type, the first's loop if it has one.
constexpr Loops operator|(Loops a, Loops b) {
  return {a.floats ? a.floats : b.floats, a.doubles ? a.doubles : b.doubles,
          a.integers ? a.integers : b.integers, a.truths ? a.truths : b.truths};
}

// The loops of a formula in ops/formulas.py.
consteval Loops formula(std::string_view name) {
  const ops::Formula& found = *std::ranges::find(ops::kFormulas, name, &ops::Formula::name);
  return {found.for_floats, found.for_doubles};
}

// Computes in the wide type of `type`, from up to four tensors and numbers, which it broadcasts.
// `out` may have any strides and type, and may overlap them.
void apply(const Loops& loops, Type type, const Tensor& out, std::span<const Argument> operands);

inline void apply(const Loops& loops, Type type, const Tensor& out,
                  std::initializer_list<Argument> operands) {
  apply(loops, type, out, std::span(operands.begin(), operands.size()));
}

// An expression over the operands a, b, c and d, of type R.
#define FATWOOD_BODY(...)                                                          \
  []<typename R>([[maybe_unused]] R a, [[maybe_unused]] R b, [[maybe_unused]] R c, \
                 [[maybe_unused]] R d) FATWOOD_LAMBDA -> R { return __VA_ARGS__; }

// Loops from such an expression. Only the quick ones are vectorised, and only for float32.
#define FATWOOD_QUICK(...) ::fatwood::kernels::quick_loops(FATWOOD_BODY(__VA_ARGS__))
#define FATWOOD_REALS(...) ::fatwood::kernels::real_loops(FATWOOD_BODY(__VA_ARGS__))
#define FATWOOD_INTEGERS(...) ::fatwood::kernels::integer_loops(FATWOOD_BODY(__VA_ARGS__))
#define FATWOOD_TRUTHS(...) ::fatwood::kernels::truth_loops(FATWOOD_BODY(__VA_ARGS__))

template <typename Body, typename R>
void plain_loop(size_t count, R* out, const R* a, const R* b, const R* c, const R* d) {
#ifdef __clang__
#pragma clang loop vectorize(disable) unroll(disable)
#endif
  for (size_t i = 0; i < count; ++i) {
    out[i] = Body()(a[i], b[i], c[i], d[i]);
  }
}

template <typename Body>
void truth_loop(size_t count, uint8_t* out, const uint8_t* a, const uint8_t* b, const uint8_t* c,
                const uint8_t* d) {
  FATWOOD_VECTORISE
  for (size_t i = 0; i < count; ++i) {
    out[i] = Body()(a[i], b[i], c[i], d[i]);
  }
}

template <typename Body>
struct QuickLoop {
  template <int>
  FATWOOD_INLINE static void run(size_t count, float* out, const float* a, const float* b,
                                 const float* c, const float* d) {
#ifdef __clang__
#pragma clang loop vectorize(assume_safety) interleave_count(2)
#endif
    for (size_t i = 0; i < count; ++i) {
      out[i] = Body()(a[i], b[i], c[i], d[i]);
    }
  }
};

template <typename Body>
constexpr Loops quick_loops(Body) {
  return {ops::vectorised<QuickLoop<Body>>, plain_loop<Body, double>};
}

template <typename Body>
constexpr Loops real_loops(Body) {
  return {plain_loop<Body, float>, plain_loop<Body, double>};
}

template <typename Body>
constexpr Loops integer_loops(Body) {
  return {.integers = plain_loop<Body, int64_t>};
}

template <typename Body>
constexpr Loops truth_loops(Body) {
  return {.truths = truth_loop<Body>};
}

// Integers wrap around, as they do in torch.
FATWOOD_INLINE uint64_t ring(int64_t value) { return value; }

}  // namespace fatwood::kernels
