// Sets Highway up to compile a file for the instruction sets of ops/isa.h. Only its headers are
// used, so the choice between them is ours. Such a file begins:
//
//   #include "csrc/kernels/vectors.h"
//   #define HWY_TARGET_INCLUDE "its/own/path.cpp"
//   #include <hwy/foreach_target.h>
//   #include <hwy/highway.h>
#pragma once

#include <type_traits>

#include "ops/isa.h"

#define HWY_HEADER_ONLY

#ifdef __x86_64__
#ifdef FATWOOD_WITHOUT_AVX512
#define HWY_DISABLED_TARGETS (~(HWY_SSE2 | HWY_AVX2))
#else
#define HWY_DISABLED_TARGETS (~(HWY_SSE2 | HWY_AVX2 | HWY_AVX3))
#endif
#define HWY_DISABLE_PCLMUL_AES
#define HWY_DISABLE_F16C
#else
#define HWY_DISABLED_TARGETS (HWY_ALL_SVE | HWY_RVV)  // Arrays cannot hold their vectors.
#define HWY_COMPILE_ONLY_STATIC
#endif

namespace fatwood::kernels {

template <typename Function>
Function* for_isa(Function* baseline, std::type_identity_t<Function*> avx2,
                  std::type_identity_t<Function*> avx512) {
  const ops::Isa isa = ops::isa();
  return isa == ops::Isa::kAvx512 && avx512 ? avx512
         : isa == ops::Isa::kAvx2 && avx2   ? avx2
                                            : baseline;
}

}  // namespace fatwood::kernels

// The function of that name in HWY_NAMESPACE, as compiled for this processor.
#define FATWOOD_FOR_ISA(name) \
  for_isa(&HWY_STATIC_DISPATCH(name), HWY_CHOOSE_AVX2(name), HWY_CHOOSE_AVX3(name))

// The same for one that is called only where there is AVX-512. Other builds leave it out.
#if defined(__x86_64__) && !defined(FATWOOD_WITHOUT_AVX512)
#define FATWOOD_FOR_AVX512(name) N_AVX3::name
#else
#define FATWOOD_FOR_AVX512(name) [](auto&&...) { std::abort(); }
#endif
