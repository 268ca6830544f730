// Compiles a loop for several instruction sets, and chooses one as the program runs.
#pragma once

#include <cstdlib>
#include <string_view>

#include "ops/selection.h"

// All that a loop calls has to be inlined into it, to be compiled for its instruction set.
#define FATWOOD_INLINE [[gnu::always_inline]] inline

// Before a loop whose iterations are independent, apart from a sum that may be taken in any order.
#ifdef __clang__
#pragma clang diagnostic ignored "-Wpass-failed"  // Sanitizers prevent it.
#define FATWOOD_VECTORISE _Pragma("clang loop vectorize(assume_safety)")
#else
#define FATWOOD_VECTORISE _Pragma("GCC ivdep")
#endif

namespace fatwood::ops {

enum class Isa { kPortable, kAvx2, kAvx512 };

// Torch's variable ATEN_CPU_CAPABILITY lowers the choice for us too.
inline std::string_view isa_limit() {
  const char* const variable = std::getenv("ATEN_CPU_CAPABILITY");
  return variable ? variable : "";
}

#ifdef __x86_64__

#ifdef FATWOOD_WITHOUT_AVX512
inline constexpr bool kHasAvx512 = false;
#else
inline constexpr bool kHasAvx512 = true;
#endif

// The best that the CPU has.
inline Isa isa() {
  static const Isa chosen = [] {
    const std::string_view limit = isa_limit();
    if (limit == "default" || !__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma")) {
      return Isa::kPortable;
    }
    const bool has_512 = __builtin_cpu_supports("avx512vl") && __builtin_cpu_supports("avx512bw") &&
                         __builtin_cpu_supports("avx512dq");
    return kHasAvx512 && has_512 && limit != "avx2" ? Isa::kAvx512 : Isa::kAvx2;
  }();
  return chosen;
}

template <typename Loop, typename... Arguments>
[[gnu::target("avx2,fma")]] void run_with_avx2(Arguments... arguments) {
  Loop::template run<8>(arguments...);
}

template <typename Loop, typename... Arguments>
[[gnu::target("avx2,fma,avx512f,avx512vl,avx512bw,avx512dq")]] void run_with_avx512(
    Arguments... arguments) {
  Loop::template run<16>(arguments...);
}

// Calls `Loop::run<kWidth>`, where the width is the number of floats in a register.
template <typename Loop, typename... Arguments>
void vectorised(Arguments... arguments) {
  switch (isa()) {
    case Isa::kAvx512:
      if constexpr (kHasAvx512) {
        return run_with_avx512<Loop>(arguments...);
      }
      [[fallthrough]];
    case Isa::kAvx2:
      return run_with_avx2<Loop>(arguments...);
    case Isa::kPortable:
      return Loop::template run<4>(arguments...);
  }
}

#else

// Every processor of another architecture has the same vectors, which on Arm are NEON's.
constexpr Isa isa() { return Isa::kPortable; }

template <typename Loop, typename... Arguments>
void vectorised(Arguments... arguments) {
  Loop::template run<4>(arguments...);
}

#endif

}  // namespace fatwood::ops
