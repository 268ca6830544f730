#include "csrc/executor/arenas.h"

#include <algorithm>
#include <mutex>
#include <vector>

#include "csrc/base/host.h"
#include "csrc/system/process.h"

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
                                    [](const Idle& entry) { return entry.arena->bytes(); });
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
    system::on_fork([] { pool().mutex.lock(); }, unlock, unlock);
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
    if (found != all.idle.end() && found->arena->bytes() / 2 <= bytes) {
      return all.remove(found);
    }
    if (found != all.idle.begin()) {
      arena = all.remove(found - 1);  // The new one takes its place, so growth leaves no trail.
    }
  }
  arena.reset();  // First, so that the two are never held at once.
  return host().allocate(bytes);
}

void give_back_arena(Arena arena, const void* user) {
  Pool& all = pool();
  const std::lock_guard lock(all.mutex);
  const auto place = all.first_with(arena->bytes());
  all.idle.insert(place, {std::move(arena), user});
}

void free_arenas_of(const void* user) {
  Pool& all = pool();
  const std::lock_guard lock(all.mutex);
  std::erase_if(all.idle, [&](const Idle& entry) { return entry.user == user; });
}

}  // namespace fatwood::executor
