#pragma once

#include <array>
#include <cstdint>

namespace fatwood::kernels {

// Dropout's mask. An element follows from the key and its own place, so any part can be made, on
// any thread and as often as it is needed. docs/formats.md defines it, and cuda/fusion repeats it.
class Mask {
 public:
  using Places = std::array<int64_t, 64>;

  // `chance` is that of a 1.
  Mask(uint64_t key, double chance);

  void write(int64_t first, int64_t count, float* out) const;

  // It takes twice as long for each element.
  void write(const Places& places, float* out) const;

 private:
  uint64_t key_;
  int32_t highest_;  // The top 31 bits of a word that give a 1 are at most this.
};

}  // namespace fatwood::kernels
