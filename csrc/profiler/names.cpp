#include "csrc/profiler/names.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

#include <optional>

namespace fatwood::profiler {
namespace {

// Takes `amount` from what `used` leaves of `limit`, and returns where it starts.
std::optional<uint32_t> reserve(std::atomic<uint32_t>& used, size_t amount, uint32_t limit) {
  uint32_t start = used.load();
  while (amount <= limit - start) {
    if (used.compare_exchange_weak(start, start + static_cast<uint32_t>(amount))) {
      return start;
    }
  }
  return std::nullopt;
}

}  // namespace

Names::Names() { store("(other names)"); }

NameId Names::store(std::string_view name) {
  if (count() == kMaxCount) {
    return kOther;
  }
  const auto start = reserve(bytes_, name.size() + 1, kMaxBytes);
  const auto id = start ? reserve(count_, 1, kMaxCount) : std::nullopt;
  if (!id) {
    return kOther;
  }
  name.copy(&text_[*start], name.size());
  places_[*id] = {*start, static_cast<uint32_t>(name.size())};
  return static_cast<NameId>(*id);
}

NameId Names::intern(std::string_view name) {
  NameId stored = kOther;
  for (uint64_t slot = XXH3_64bits(name.data(), name.size());; ++slot) {
    NameId found = slots_[slot % kSlots].load(std::memory_order_acquire);
    if (found == kOther) {
      stored = stored == kOther ? store(name) : stored;
      // If another thread wins the slot with the same name, `stored` is simply never used.
      if (stored == kOther || slots_[slot % kSlots].compare_exchange_strong(found, stored)) {
        return stored;
      }
    }
    if (text(found) == name) {
      return found;
    }
  }
}

}  // namespace fatwood::profiler
