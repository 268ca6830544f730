// Hands the parts of a job to the threads that are free. Its owner provides those threads.
#pragma once

#include <condition_variable>
#include <mutex>

#include "csrc/base/host.h"

namespace fatwood {

// A part is claimed and not assigned. So a thread that the system holds up between two jobs delays
// nobody, as it would at one of OpenMP's barriers.
class Crew {
 public:
  // Whether the calling thread is running a part, of any crew.
  static bool is_at_work();

  // How many parts parallel_for's range is worth.
  static int64_t parts_for(int64_t count, int64_t grain, int64_t threads) {
    return std::min(threads, (count - 1) / std::max<int64_t>(grain, 1) + 1);
  }

  // For one caller at a time, which works too.
  void run(int64_t begin, int64_t end, int64_t parts, const RangeWork& work);

  // What the other threads call. It returns while the crew is dismissed.
  void serve();
  void set_dismissed(bool is_so);

 private:
  struct Job {
    int64_t begin, end, step;
    const RangeWork* work;
    std::exception_ptr error;
  };

  struct Signal {
    template <typename Condition>
    void await(std::mutex& mutex, Condition holds);
    void wake(std::mutex& mutex);

    std::atomic<int> sleepers = 0;
    std::condition_variable changed;
  };

  bool run_a_part();

  // A thread that sees a job finds all of it in this cache line.
  alignas(64) std::atomic<int64_t> unclaimed_ = 0;
  std::atomic<bool> is_dismissed_ = false;
  Job job_{};

  alignas(64) std::atomic<int64_t> unfinished_ = 0;
  alignas(64) std::mutex mutex_;
  Signal has_work_, is_done_;
};

}  // namespace fatwood
