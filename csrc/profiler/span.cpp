#include "csrc/profiler/span.h"

#include <pthread.h>

#include <mutex>
#include <utility>
#include <vector>

#include "csrc/profiler/session.h"
#include "csrc/system/process.h"

namespace fatwood::profiler {

std::atomic<uint32_t> live_generation{0};

// Never freed, since a token may outlive its thread. A later thread takes it over.
struct alignas(64) Thread {
  uint32_t generation = 0;
  uint32_t id = 0;
  Mode mode = Mode::kCpu;
  // The sum of all finished spans' self times. What it gains during a span is its children's time.
  uint64_t accounted = 0;
  Log* log = nullptr;
  std::shared_ptr<Session> session;
  OpenSpans open_spans;
  RecentNames names;

  struct Kept {
    const void* key;
    Token token;
  };
  static constexpr int kMaxKept = 64;
  int kept_count = 0;
  Kept kept[kMaxKept];
};

namespace {

struct Registry {
  Registry();

  std::mutex mutex;
  std::shared_ptr<Session> session;
  std::vector<Thread*> unused;
  // Its destructor runs after those of thread_local objects, which may still record.
  pthread_key_t key;
};

Registry& registry() {
  static auto* const instance = new Registry;
  return *instance;
}

thread_local Thread* self = nullptr;

void leave_session(Thread& thread) {
  if (thread.log) {
    thread.session->give_back(std::exchange(thread.log, nullptr));
  }
  thread.session.reset();
  thread.generation = 0;
}

void retire(void* pointer) {
  auto* const thread = static_cast<Thread*>(pointer);
  self = nullptr;
  leave_session(*thread);
  thread->open_spans.clear();
  thread->kept_count = 0;
  const std::lock_guard lock(registry().mutex);
  registry().unused.push_back(thread);
}

Registry::Registry() { pthread_key_create(&key, &retire); }

[[gnu::noinline]] Thread* join_session() noexcept {
  std::shared_ptr<Session> session;
  try {
    Registry& all = registry();
    std::unique_lock lock(all.mutex);
    if (!(session = all.session)) {
      return nullptr;
    }
    if (!self) {
      if (all.unused.empty()) {
        all.unused.push_back(new Thread);
      }
      self = all.unused.back();
      all.unused.pop_back();
      self->id = system::thread_id();
      pthread_setspecific(all.key, self);
    }
    lock.unlock();
    leave_session(*self);
    self->log = session->take_log(self->open_spans, self->id);
    self->session = session;
    self->names.use(session->names());
    self->mode = session->options().mode;
    self->generation = session->generation();
    return self;
  } catch (const std::exception&) {
    session->lose("there is no memory for another thread's ring. Lower the capacity.");
    return nullptr;
  }
}

// The calling thread, ready to record, or null if nothing is recorded. In a shared library each
// reading of `self` is a call, so callers read it once.
[[gnu::always_inline]] inline Thread* for_recording(Thread* thread) {
  const uint32_t generation = live_generation.load(std::memory_order_relaxed);
  if (generation == 0) {
    return nullptr;
  }
  return thread && thread->generation == generation ? thread : join_session();
}

// NVTX's ranges are a stack, so one that ends out of turn lasts until those inside it have ended.
void unwind(Thread& thread) {
  for (int ranges = thread.open_spans.unwind(); ranges > 0; --ranges) {
    device::backend().pop_range();
  }
}

[[gnu::noinline]] void begin_on_device(Thread& thread, Token& token) {
  try {
    if (thread.mode == Mode::kNvtx) {
      unwind(thread);
      device::backend().push_range(thread.session->names().text(token.name).data());
      token.has_range = true;
    } else {
      // An op on a CPU tensor must not make a context on a GPU that this process never uses.
      token.stamp = thread.log->device_timer->begin(token.kind == Kind::kSpan);
    }
  } catch (const std::exception& error) {
    thread.session->lose(error.what());
  }
}

[[gnu::always_inline]] inline void add(Thread& thread, const Record& record, uint64_t self_time) {
  Log& log = *thread.log;
  log.records.push(record, [&] {
    log.totals[record.name].add(record.end - record.start, self_time);
    if (const SiteId site = record.shapes.site()) {
      log.site_totals[site].add(record.end - record.start, self_time);
    }
  });
}

[[gnu::always_inline]] inline void begin_in(Thread* thread, Token& token, std::string_view name,
                                            const Details& details) {
  token.thread = thread;
  token.accounted = thread->accounted;
  token.link = details.link;
  token.shapes = {};
  token.stamp = nullptr;
  token.generation = thread->generation;
  token.thread_id = thread->id;
  token.name = thread->names.intern(name);
  token.kind = details.kind;
  token.has_range = false;
  if (!details.origin.empty()) {
    token.shapes = {find_site(thread->session->sites(), details.origin, details.shapes), 0};
  } else if (!details.shapes.empty() && thread->session->options().shapes) {
    token.shapes = {thread->log->shapes.pushed(), details.shapes.size()};
    for (const int64_t word : details.shapes) {
      thread->log->shapes.push(word);
    }
  }
  if (thread->mode != Mode::kCpu && !details.is_async) {
    begin_on_device(*thread, token);
  }
  token.start = ticks();
  token.slot = static_cast<int16_t>(thread->open_spans.open(
      token.start, {token.generation, token.name, token.kind, token.has_range}));
}

[[gnu::always_inline]] inline void end_in(Thread* caller, Token& token) {
  Thread* const owner = std::exchange(token.thread, nullptr);
  if (!owner) {
    return;
  }
  const uint64_t now = std::max(ticks(), token.start);
  const bool is_own = owner == caller && owner->id == token.thread_id;
  if (token.slot == OpenSpans::kNoSlot) {
    if (is_own && token.has_range) {
      device::backend().pop_range();
    }
  } else if (is_own) {
    owner->open_spans.close(token.slot);
    unwind(*owner);
  } else {
    owner->open_spans.close_from_afar(token.slot, token.start);
  }

  Thread* const thread = for_recording(caller);
  if (!thread || thread->generation != token.generation) {
    return;
  }
  uint64_t self_time = now - token.start;
  if (is_own) {
    self_time -= std::min(self_time, thread->accounted - token.accounted);
    thread->accounted += self_time;
  }
  add(*thread,
      {token.start, now, token.link, token.shapes, token.thread_id, token.name, token.kind},
      self_time);
  if (token.stamp) {
    try {
      DeviceTimer::end(token.stamp, token.name, token.shapes.site());
    } catch (const std::exception& error) {
      thread->session->lose(error.what());
      throw;
    }
  }
}

}  // namespace

void begin(Token& token, std::string_view name, const Details& details) noexcept {
  token.thread = nullptr;
  if (Thread* const thread = for_recording(self)) {
    begin_in(thread, token, name, details);
  }
}

void end(Token& token) { end_in(self, token); }

bool begin_kept(const void* key, std::string_view name, const Details& details) noexcept {
  if (Thread* const thread = for_recording(self)) {
    if (thread->kept_count == Thread::kMaxKept) {
      return false;
    }
    Thread::Kept& kept = thread->kept[thread->kept_count++];
    kept.key = key;
    begin_in(thread, kept.token, name, details);
  }
  return true;
}

void end_kept(const void* key) noexcept {
  Thread* const thread = self;
  for (int index = thread ? thread->kept_count - 1 : -1; index >= 0; --index) {
    if (thread->kept[index].key == key) {
      try {
        end_in(thread, thread->kept[index].token);
      } catch (const std::exception&) {
        // The session has been told.
      }
      if (index != --thread->kept_count) {
        thread->kept[index] = thread->kept[thread->kept_count];
      }
      return;
    }
  }
}

void end_quietly(Token& token) noexcept {
  try {
    end(token);
  } catch (const std::exception&) {
    // The session has been told.
  }
}

void mark(std::string_view name) noexcept {
  if (Thread* const thread = for_recording(self)) {
    const NameId id = thread->names.intern(name);
    if (thread->mode == Mode::kNvtx) {
      device::backend().mark(thread->session->names().text(id).data());
    }
    const uint64_t now = ticks();
    add(*thread, {now, now, Link{}, ShapesPlace{}, thread->id, id, Kind::kMark}, 0);
  }
}

void direct_spans_to(std::shared_ptr<Session> session) {
  const std::lock_guard lock(registry().mutex);
  live_generation = session ? session->generation() : 0;
  registry().session.swap(session);
}

void pause_spans_for_fork() { registry().mutex.lock(); }

void resume_spans_in_parent() { registry().mutex.unlock(); }

void reset_spans_in_child() {
  // The parent's session is left as it is: a thread that is gone may hold its locks.
  new std::shared_ptr<Session>(std::move(registry().session));
  live_generation = 0;
  self = nullptr;
  pthread_setspecific(registry().key, nullptr);
  registry().mutex.unlock();
}

}  // namespace fatwood::profiler
