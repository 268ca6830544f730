#include "csrc/kernels/mask.h"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "csrc/base/errors.h"
#include "csrc/kernels/threefry.h"

namespace fatwood::kernels {
namespace {

// The fewest with which its authors found it to pass BigCrush.
constexpr int kRounds = 13;

// A round waits for the last, so a block has several registers that do not wait for one another.
#ifdef __clang__
#define FATWOOD_SIDE_BY_SIDE \
  _Pragma("clang loop vectorize(assume_safety) vectorize_width(kWidth) interleave_count(4)")
#else
#define FATWOOD_SIDE_BY_SIDE
#endif

FATWOOD_INLINE float element(uint32_t word, int32_t highest) {
  return static_cast<int32_t>(word >> 1) <= highest ? 1 : 0;
}

// Places 2n and 2n + 1 have the two words of counter n.
struct InOrder {
  template <int kWidth>
  FATWOOD_INLINE static void run(uint64_t key, int32_t highest, uint64_t first, int64_t count,
                                 float* out) {
    constexpr uint32_t kCounters = 4 * kWidth;
    alignas(64) float block[2 * kCounters];
    for (int64_t done = 0, length; done < count; done += length) {
      const uint64_t place = first + done;
      const uint32_t low = place >> 1, high = place >> 33, odd = place & 1;
      length = std::min<int64_t>(count - done, 2 * kCounters - odd);
      float* const to = length == 2 * kCounters ? out + done : block;
      FATWOOD_SIDE_BY_SIDE
      for (uint32_t i = 0; i < kCounters; ++i) {
        uint32_t a = low + i, b = high + (a < low);
        threefry<kRounds>(key, a, b);
        to[2 * i] = element(a, highest), to[2 * i + 1] = element(b, highest);
      }
      if (to == block) {
        std::memcpy(out + done, block + odd, length * sizeof(float));
      }
    }
  }
};

struct Scattered {
  template <int kWidth>
  FATWOOD_INLINE static void run(uint64_t key, int32_t highest, const Mask::Places* places,
                                 float* out) {
    FATWOOD_SIDE_BY_SIDE
    for (size_t i = 0; i < places->size(); ++i) {
      const uint64_t place = (*places)[i];
      const uint32_t low = place, high = place >> 32;
      uint32_t a = low >> 1 | high << 31, b = high >> 1;
      threefry<kRounds>(key, a, b);
      out[i] = element(low & 1 ? b : a, highest);
    }
  }
};

}  // namespace

Mask::Mask(uint64_t key, double chance) : key_(key) {
  FATWOOD_CHECK(0 <= chance && chance <= 1, "A probability must be from 0 to 1, and is ", chance,
                ".");
  highest_ = static_cast<int64_t>(chance * 0x1p31) - 1;
}

void Mask::write(int64_t first, int64_t count, float* out) const {
  ops::vectorised<InOrder>(key_, highest_, first, count, out);
}

void Mask::write(const Places& places, float* out) const {
  ops::vectorised<Scattered>(key_, highest_, &places, out);
}

}  // namespace fatwood::kernels
