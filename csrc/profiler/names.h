#pragma once

#include <algorithm>
#include <atomic>
#include <bit>
#include <cstdint>
#include <cstring>
#include <string_view>

#include "csrc/profiler/pages.h"

namespace fatwood::profiler {

using NameId = uint16_t;

// Numbers the texts of a session, for all its threads, with no lock and in fixed memory.
template <typename Id, uint32_t kCount, uint32_t kBytes>
class TextTable {
 public:
  static constexpr uint32_t kMaxCount = kCount;
  static constexpr uint32_t kMaxBytes = kBytes;
  // Stands for every text that came after the table was full.
  static constexpr Id kOther = 0;

  TextTable();

  // With `sparingly`, a new text must leave a quarter of the table to others.
  Id intern(std::string_view text, bool sparingly = false);

  // A null follows the text.
  std::string_view text(Id id) const { return {&text_[places_[id].start], places_[id].size}; }

  // All ids so far are below this.
  uint32_t count() const { return count_.load(std::memory_order_acquire); }

 private:
  static constexpr uint32_t kSlots = 2 * kMaxCount;

  struct Place {
    uint32_t start, size;
  };

  Id store(std::string_view text, bool sparingly);

  Pages<std::atomic<Id>> slots_{kSlots};  // A hash table, in which kOther is a free slot.
  Pages<Place> places_{kMaxCount};
  Pages<char> text_{kMaxBytes};
  std::atomic<uint32_t> count_{0}, bytes_{0};
};

using Names = TextTable<NameId, 1 << 13, 16 << 20>;

// What tells apart the nodes that share a name. sites.h has the form of their texts.
using SiteId = uint32_t;
using Sites = TextTable<SiteId, 1 << 18, 64 << 20>;

// One thread's recent names. It spares a short name the hash, the shared table and any call.
class RecentNames {
 public:
  void use(Names& names) {
    names_ = &names;
    std::fill(std::begin(entries_), std::end(entries_), Entry{});
  }

  [[gnu::always_inline]] NameId intern(std::string_view name) {
    const size_t size = name.size();
    // Between them, these hold all of a name of up to 16 bytes.
    uint64_t head = 0, tail = 0;
    const auto load = [&](size_t bytes) {
      std::memcpy(&head, name.data(), bytes);
      std::memcpy(&tail, name.data() + size - bytes, bytes);
    };
    size >= 8 ? load(8) : size >= 4 ? load(4) : size >= 2 ? load(2) : size ? load(1) : void();

    Entry& entry = entries_[((head + std::rotl(tail, 29) + size) * 0x9E3779B97F4A7C15) >> 55];
    if (entry.head != head || entry.tail != tail || entry.size != size ||
        entry.id == Names::kOther || (size > 16 && names_->text(entry.id) != name)) {
      entry = {head, tail, static_cast<uint32_t>(size), names_->intern(name)};
    }
    return entry.id;
  }

 private:
  struct Entry {
    uint64_t head, tail;
    uint32_t size;
    NameId id;
  };

  Names* names_ = nullptr;
  Entry entries_[512];
};

}  // namespace fatwood::profiler
