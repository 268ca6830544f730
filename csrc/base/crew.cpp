#include "csrc/base/crew.h"

#include <chrono>
#include <thread>
#include <utility>

namespace fatwood {
namespace {

// Waking a thread takes longer than many kernels do, and a step's kernels follow one another.
constexpr std::chrono::microseconds kSpin{200};

thread_local bool at_work = false;

}  // namespace

// It yields as it spins, so that on shared cores the thread that it waits for can run.
template <typename Condition>
void Crew::Signal::await(std::mutex& mutex, Condition holds) {
  const auto until = std::chrono::steady_clock::now() + kSpin;
  for (int tries = 1; !holds(); ++tries) {
    if (tries % 2048 != 0) {
      continue;
    }
    std::this_thread::yield();
    if (std::chrono::steady_clock::now() > until) {
      std::unique_lock lock(mutex);
      ++sleepers;
      changed.wait(lock, holds);
      --sleepers;
      return;
    }
  }
}

void Crew::Signal::wake(std::mutex& mutex) {
  if (sleepers > 0) {
    const std::lock_guard lock(mutex);
    changed.notify_all();
  }
}

bool Crew::is_at_work() { return at_work; }

void Crew::run(int64_t begin, int64_t end, int64_t parts, const RangeWork& work) {
  job_ = {begin, end, (end - begin + parts - 1) / parts, &work, nullptr};
  unfinished_ = parts;
  unclaimed_ = parts;
  has_work_.wake(mutex_);
  while (run_a_part()) {
  }
  is_done_.await(mutex_, [&] { return unfinished_ == 0; });
  if (job_.error) {
    std::rethrow_exception(std::exchange(job_.error, nullptr));
  }
}

void Crew::serve() {
  while (!is_dismissed_) {
    has_work_.await(mutex_, [&] { return unclaimed_ > 0 || is_dismissed_; });
    run_a_part();
  }
}

void Crew::set_dismissed(bool is_so) {
  is_dismissed_ = is_so;
  has_work_.wake(mutex_);
}

bool Crew::run_a_part() {
  int64_t left = unclaimed_;
  while (left > 0 && !unclaimed_.compare_exchange_weak(left, left - 1)) {
  }
  if (left == 0) {
    return false;
  }
  at_work = true;
  try {
    if (const int64_t first = job_.begin + (left - 1) * job_.step; first < job_.end) {
      (*job_.work)(first, std::min(first + job_.step, job_.end));
    }
  } catch (...) {
    const std::lock_guard lock(mutex_);
    job_.error = std::current_exception();
  }
  at_work = false;
  if (--unfinished_ == 0) {
    is_done_.wake(mutex_);
  }
  return true;
}

}  // namespace fatwood
