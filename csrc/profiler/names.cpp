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

template <typename Id, uint32_t kCount, uint32_t kBytes>
TextTable<Id, kCount, kBytes>::TextTable() {
  store("(other names)", false);
}

template <typename Id, uint32_t kCount, uint32_t kBytes>
Id TextTable<Id, kCount, kBytes>::store(std::string_view text, bool sparingly) {
  if (count() == kMaxCount ||
      (sparingly && (count() >= kMaxCount / 4 * 3 || bytes_ >= kMaxBytes / 4 * 3))) {
    return kOther;
  }
  const auto start = reserve(bytes_, text.size() + 1, kMaxBytes);
  const auto id = start ? reserve(count_, 1, kMaxCount) : std::nullopt;
  if (!id) {
    return kOther;
  }
  text.copy(&text_[*start], text.size());
  places_[*id] = {*start, static_cast<uint32_t>(text.size())};
  return static_cast<Id>(*id);
}

template <typename Id, uint32_t kCount, uint32_t kBytes>
Id TextTable<Id, kCount, kBytes>::intern(std::string_view wanted, bool sparingly) {
  Id stored = kOther;
  for (uint64_t slot = XXH3_64bits(wanted.data(), wanted.size());; ++slot) {
    Id found = slots_[slot % kSlots].load(std::memory_order_acquire);
    if (found == kOther) {
      stored = stored == kOther ? store(wanted, sparingly) : stored;
      // If another thread wins the slot with the same text, `stored` is simply never used.
      if (stored == kOther || slots_[slot % kSlots].compare_exchange_strong(found, stored)) {
        return stored;
      }
    }
    if (text(found) == wanted) {
      return found;
    }
  }
}

template class TextTable<NameId, Names::kMaxCount, Names::kMaxBytes>;
template class TextTable<SiteId, Sites::kMaxCount, Sites::kMaxBytes>;

}  // namespace fatwood::profiler
