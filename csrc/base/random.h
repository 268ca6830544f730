#pragma once

#include <cstdint>
#include <memory>

namespace fatwood {

// The random numbers of one run. They follow from its seed alone.
class Random {
 public:
  void restart(uint64_t seed) { seed_ = state_ = seed, is_new = true; }

  uint64_t seed() const { return seed_; }

  // SplitMix64. The seed is mixed first, so that near seeds do not give shifted sequences.
  uint64_t next_key() { return mixed(mixed(seed_) + (state_ += 0x9e3779b97f4a7c15) - seed_); }

  // A provider's own generator, and whether it has yet to take the seed.
  std::shared_ptr<void> provided;
  bool is_new = true;

 private:
  static uint64_t mixed(uint64_t bits) {
    bits = (bits ^ bits >> 30) * 0xbf58476d1ce4e5b9;
    bits = (bits ^ bits >> 27) * 0x94d049bb133111eb;
    return bits ^ bits >> 31;
  }

  uint64_t seed_ = 0, state_ = 0;
};

}  // namespace fatwood
