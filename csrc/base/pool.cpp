#include "csrc/base/pool.h"

#include <pthread.h>

#include <chrono>
#include <condition_variable>
#include <mutex>
#include <thread>
#include <utility>

#include "csrc/base/cores.h"

namespace fatwood::pool {
namespace {

constexpr int64_t kMostThreads = 1024;

// Waking a thread takes longer than many kernels do, and a step's kernels follow one another.
constexpr std::chrono::microseconds kSpin{200};

thread_local bool inside = false;
std::atomic<int64_t> chosen_size = 0;

class Pool {
 public:
  // False if another caller has the threads.
  bool try_run(int64_t begin, int64_t end, int64_t parts, const RangeWork& work) {
    const std::unique_lock turn(turn_, std::try_to_lock);
    if (!turn) {
      return false;
    }
    for (; workers_ < parts - 1; ++workers_) {
      std::thread([this] { serve(); }).detach();
    }
    job_ = {begin, end, (end - begin + parts - 1) / parts, &work, nullptr};
    unfinished_ = parts;
    unclaimed_ = parts;
    wake(has_work_, idle_workers_);
    // A thread that the system holds up before it has claimed a part so delays nobody.
    while (run_a_part()) {
    }
    await(is_done_, waiting_callers_, [&] { return unfinished_ == 0; });
    if (job_.error) {
      std::rethrow_exception(std::exchange(job_.error, nullptr));
    }
    return true;
  }

 private:
  struct Job {
    int64_t begin, end, step;
    const RangeWork* work;
    std::exception_ptr error;
  };

  void serve() {
    pthread_setname_np(pthread_self(), "fatwood");
    while (true) {
      await(has_work_, idle_workers_, [&] { return unclaimed_ > 0; });
      run_a_part();
    }
  }

  bool run_a_part() {
    int64_t left = unclaimed_;
    while (left > 0 && !unclaimed_.compare_exchange_weak(left, left - 1)) {
    }
    if (left == 0) {
      return false;
    }
    inside = true;
    try {
      if (const int64_t first = job_.begin + (left - 1) * job_.step; first < job_.end) {
        (*job_.work)(first, std::min(first + job_.step, job_.end));
      }
    } catch (...) {
      const std::lock_guard lock(mutex_);
      job_.error = std::current_exception();
    }
    inside = false;
    if (--unfinished_ == 0) {
      wake(is_done_, waiting_callers_);
    }
    return true;
  }

  // It yields as it spins, so that on shared cores the thread that it waits for can run.
  template <typename Condition>
  void await(std::condition_variable& changed, std::atomic<int>& sleepers, Condition holds) {
    const auto until = std::chrono::steady_clock::now() + kSpin;
    for (int tries = 1; !holds(); ++tries) {
      if (tries % 2048 != 0) {
        continue;
      }
      std::this_thread::yield();
      if (std::chrono::steady_clock::now() > until) {
        std::unique_lock lock(mutex_);
        ++sleepers;
        changed.wait(lock, holds);
        --sleepers;
        return;
      }
    }
  }

  void wake(std::condition_variable& changed, const std::atomic<int>& sleepers) {
    if (sleepers > 0) {
      const std::lock_guard lock(mutex_);
      changed.notify_all();
    }
  }

  std::mutex turn_, mutex_;
  std::condition_variable has_work_, is_done_;
  int64_t workers_ = 0;
  Job job_{};
  alignas(64) std::atomic<int64_t> unclaimed_ = 0;
  alignas(64) std::atomic<int64_t> unfinished_ = 0;
  std::atomic<int> idle_workers_ = 0, waiting_callers_ = 0;
};

// Never destroyed, since its threads never end. A forked child has none of them, and starts anew.
Pool* instance = [] {
  pthread_atfork(nullptr, nullptr, [] { instance = new Pool; });
  return new Pool;
}();

}  // namespace

int64_t size() {
  if (chosen_size == 0) {
    const char* const variable = std::getenv("OMP_NUM_THREADS");
    const int64_t asked = variable ? std::atoll(variable) : 0;
    chosen_size = std::min(asked > 0 ? asked : usable_cores(), kMostThreads);
  }
  return chosen_size;
}

void resize(int64_t count) { chosen_size = std::clamp<int64_t>(count, 1, kMostThreads); }

bool is_inside() { return inside; }

void run(int64_t begin, int64_t end, int64_t grain, RangeWork work) {
  const int64_t parts = std::min(size(), (end - begin - 1) / std::max<int64_t>(grain, 1) + 1);
  if (parts < 2 || inside || !instance->try_run(begin, end, parts, work)) {
    work(begin, end);
  }
}

}  // namespace fatwood::pool
