// The hot path. After a thread's first event of a session, it takes no lock and allocates nothing,
// apart from what CUDA mode asks of the device.
#pragma once

#include <atomic>
#include <memory>
#include <span>
#include <string_view>

#include "csrc/profiler/device_timer.h"
#include "csrc/profiler/shapes.h"
#include "csrc/profiler/snapshot.h"

namespace fatwood::profiler {

class Session;
struct Thread;

// A span that has begun. Its caller keeps it, so spans may nest to any depth and end in any order.
struct Token {
  Thread* thread = nullptr;  // Null if nothing is recorded, and the rest is then not set.
  uint64_t start;
  uint64_t accounted;
  Link link;
  ShapesPlace shapes;
  DeviceTimer::Stamp* stamp;
  uint32_t generation;
  uint32_t thread_id;
  NameId name;
  int16_t slot;
  Kind kind;
  bool has_range;
};

struct Details {
  Kind kind = Kind::kSpan;
  Link link = {};
  std::span<const int64_t> shapes = {};
  bool is_async = false;  // It is not part of this thread's work: no range, and no device time.
  std::string_view origin = {};  // Of a node, from `origin_of`. It then always keeps its shapes.
};

// The generation of the session that spans go to, or zero.
extern std::atomic<uint32_t> live_generation;

inline bool is_recording() { return live_generation.load(std::memory_order_relaxed) != 0; }

void begin(Token& token, std::string_view name, const Details& details = {}) noexcept;

// Throws if the span cannot be timed on the device. It is recorded for the host all the same.
// Ending it again does nothing.
void end(Token& token);

// Leaves such a failure to the summary.
void end_quietly(Token& token) noexcept;

// For a caller with no place for a token: the thread keeps it under `key`, and must end it itself.
// Returns false, and records nothing, if the thread has no more room.
bool begin_kept(const void* key, std::string_view name, const Details& details) noexcept;
void end_kept(const void* key) noexcept;

void mark(std::string_view name) noexcept;

// Records its own lifetime.
class Scope {
 public:
  explicit Scope(std::string_view name) {
    if (is_recording()) {
      begin(token_, name);
    }
  }
  // For a caller whose details take time to find. `describe` is given the means to begin.
  template <typename Describe>
  Scope(std::string_view name, Describe describe) {
    if (is_recording()) {
      describe([&](const Details& details) { begin(token_, name, details); });
    }
  }
  ~Scope() {
    if (token_.thread) {
      end_quietly(token_);
    }
  }
  Scope(const Scope&) = delete;
  Scope& operator=(const Scope&) = delete;

 private:
  Token token_;
};

// Sends the spans of all threads to `session`, or with null nowhere.
void direct_spans_to(std::shared_ptr<Session> session);

// The three handlers of pthread_atfork. The child records nothing until it is given a session.
void pause_spans_for_fork();
void resume_spans_in_parent();
void reset_spans_in_child();

}  // namespace fatwood::profiler
