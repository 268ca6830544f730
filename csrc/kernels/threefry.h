// Threefry-2x32 (Salmon and others, 2011), a counter-based generator. It needs no multiplication,
// so every instruction set has vectors for it.
#pragma once

#include <bit>
#include <cstdint>

#include "ops/isa.h"

namespace fatwood::kernels {

// Turns the counter's low and high words into two random ones.
template <int kRounds>
FATWOOD_INLINE void threefry(uint64_t key, uint32_t& a, uint32_t& b) {
  constexpr int kTurns[] = {13, 15, 26, 6, 17, 29, 16, 24};
  const uint32_t low = key, high = key >> 32, keys[] = {low, high, low ^ high ^ 0x1BD11BDA};
  a += low, b += high;
#pragma GCC unroll 20
  for (int round = 0; round < kRounds; ++round) {
    a += b;
    b = std::rotl(b, kTurns[round % 8]) ^ a;
    if (const int done = round / 4 + 1; round % 4 == 3) {
      a += keys[done % 3], b += keys[(done + 1) % 3] + done;
    }
  }
}

}  // namespace fatwood::kernels
