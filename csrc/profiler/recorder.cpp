#include "csrc/profiler/recorder.h"

#include <sys/syscall.h>
#include <unistd.h>

#include <atomic>
#include <chrono>
#include <exception>
#include <mutex>
#include <stdexcept>
#include <utility>

#include "csrc/build/missing.h"

namespace fatwood::profiler {

class Session {
 public:
  struct Entry {
    Record record;
    std::unique_ptr<device::Event> began, ended;
  };

  Session(Mode mode, size_t capacity) : mode_(mode), capacity_(capacity) {}

  Mode mode() const { return mode_; }

  int64_t now_ns() const { return std::chrono::nanoseconds(Clock::now() - origin_).count(); }

  void add(Entry entry) {
    const std::lock_guard lock(mutex_);
    if (entries_.size() < capacity_) {
      entries_.push_back(std::move(entry));
    } else {
      ++dropped_;
    }
  }

  void add_lost() {
    const std::lock_guard lock(mutex_);
    ++dropped_;
  }

  Recording collect() {
    Recording result;
    std::vector<Entry> entries;
    {
      const std::lock_guard lock(mutex_);
      entries.swap(entries_);
      result.dropped = dropped_;
    }
    for (Entry& entry : entries) {
      if (entry.began) {
        entry.record.device_ms = entry.began->milliseconds_until(*entry.ended);
      }
      result.records.push_back(std::move(entry.record));
    }
    return result;
  }

 private:
  using Clock = std::chrono::steady_clock;

  const Mode mode_;
  const size_t capacity_;
  const Clock::time_point origin_ = Clock::now();
  std::mutex mutex_;
  std::vector<Entry> entries_;
  size_t dropped_ = 0;
};

namespace {

std::atomic<bool> running{false};  // Spares spans the lock when nothing is recorded.
std::mutex current_mutex;
std::shared_ptr<Session> current;

}  // namespace

void start(Mode mode, size_t capacity) {
  if (mode != Mode::kCpu && !device::backend().has_cuda()) {
    throw NotBuiltError(mode == Mode::kCuda ? "Timing a device" : "An NVTX range", "CUDA", "cuda");
  }
  const std::lock_guard lock(current_mutex);
  if (current) {
    throw std::runtime_error("A profile is already running. End it before starting another.");
  }
  current = std::make_shared<Session>(mode, capacity);
  running = true;
}

Recording stop() {
  std::shared_ptr<Session> session;
  {
    const std::lock_guard lock(current_mutex);
    session.swap(current);
    running = false;
  }
  if (!session) {
    throw std::runtime_error("No profile is running.");
  }
  return session->collect();
}

Span::Span(std::string_view name) {
  if (running.load(std::memory_order_relaxed)) {
    const std::lock_guard lock(current_mutex);
    session_ = current;
  }
  if (!session_) {
    return;
  }
  record_.name = name;
  record_.thread = syscall(SYS_gettid);
  if (session_->mode() == Mode::kCuda) {
    began_ = device::backend().record_event();
  } else if (session_->mode() == Mode::kNvtx) {
    device::backend().push_range(record_.name);
  }
  record_.start_ns = session_->now_ns();
}

void Span::end() {
  const std::shared_ptr<Session> session = std::move(session_);
  if (!session) {
    return;
  }
  record_.duration_ns = session->now_ns() - record_.start_ns;
  if (session->mode() == Mode::kNvtx) {
    device::backend().pop_range();
  }
  std::unique_ptr<device::Event> ended = began_ ? device::backend().record_event() : nullptr;
  session->add({std::move(record_), std::move(began_), std::move(ended)});
}

Span::~Span() {
  const std::shared_ptr<Session> session = session_;
  try {
    end();
  } catch (const std::exception&) {
    session->add_lost();
  }
}

}  // namespace fatwood::profiler
