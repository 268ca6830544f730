#include "csrc/executor/arenas.h"

#include <c10/core/CPUAllocator.h>
#include <pthread.h>
#include <sys/mman.h>

#include <algorithm>
#include <mutex>
#include <vector>

namespace fatwood::executor {
namespace {

struct Idle {
  Arena arena;
  const void* user;
};

struct Pool {
  std::mutex mutex;
  std::vector<Idle> idle;  // The smallest comes first, and of equals the last used.

  auto first_with(size_t bytes) {
    return std::ranges::lower_bound(idle, bytes, {},
                                    [](const Idle& entry) { return entry.arena.bytes; });
  }

  Arena remove(std::vector<Idle>::iterator entry) {
    Arena arena = std::move(entry->arena);
    idle.erase(entry);
    return arena;
  }
};

// Never destroyed, since a program may outlive any static object.
Pool& pool() {
  static Pool* const instance = [] {
    const auto unlock = [] { pool().mutex.unlock(); };
    pthread_atfork([] { pool().mutex.lock(); }, unlock, unlock);
    return new Pool;
  }();
  return *instance;
}

// Made as the library loads. ThreadSanitizer cannot see how a later first use is ordered.
[[maybe_unused]] const Pool& made = pool();

}  // namespace

Arena take_arena(size_t bytes) {
  Pool& all = pool();
  Arena arena;
  {
    const std::lock_guard lock(all.mutex);
    const auto found = all.first_with(bytes);
    // A small run must not hold a large arena, or a large run beside it would need another.
    if (found != all.idle.end() && found->arena.bytes / 2 <= bytes) {
      return all.remove(found);
    }
    if (found != all.idle.begin()) {
      arena = all.remove(found - 1);  // The new one takes its place, so growth leaves no trail.
    }
  }
  arena.memory.clear();  // First, so that the two are never held at once.
  arena = {c10::GetCPUAllocator()->allocate(bytes), bytes};
  ask_for_huge_pages(arena.memory.get(), bytes);
  return arena;
}

void give_back_arena(Arena arena, const void* user) {
  Pool& all = pool();
  const std::lock_guard lock(all.mutex);
  const auto place = all.first_with(arena.bytes);
  all.idle.insert(place, {std::move(arena), user});
}

void free_arenas_of(const void* user) {
  Pool& all = pool();
  const std::lock_guard lock(all.mutex);
  std::erase_if(all.idle, [&](const Idle& entry) { return entry.user == user; });
}

void ask_for_huge_pages(const void* memory, size_t bytes) {
  constexpr uintptr_t kPage = 2 << 20;
  const auto start = reinterpret_cast<uintptr_t>(memory);
  const uintptr_t begin = (start + kPage - 1) / kPage * kPage;
  const uintptr_t end = (start + bytes) / kPage * kPage;
  if (begin < end) {
    madvise(reinterpret_cast<void*>(begin), end - begin, MADV_HUGEPAGE);
  }
}

}  // namespace fatwood::executor
