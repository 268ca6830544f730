#pragma once

#define XXH_INLINE_ALL
#include <xxhash.h>

#include <cinttypes>
#include <cstdio>
#include <string>
#include <string_view>

namespace fatwood::storage {

// XXH3 with 64 bits. It finds damage, and is no defence against a forger.
class Checksum {
 public:
  static constexpr size_t kDigits = 16;

  Checksum() { XXH3_64bits_reset(&state_); }

  void add(std::string_view bytes) { XXH3_64bits_update(&state_, bytes.data(), bytes.size()); }

  std::string digits() const {
    char text[kDigits + 1];
    std::snprintf(text, sizeof text, "%016" PRIx64, XXH3_64bits_digest(&state_));
    return text;
  }

 private:
  XXH3_state_t state_{};
};

}  // namespace fatwood::storage
