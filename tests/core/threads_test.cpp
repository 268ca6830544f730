// The core's pool, under many callers at once.
#include "csrc/base/threads.h"

#include <sys/wait.h>
#include <unistd.h>

#include <thread>

#include "tests/expect.h"

namespace {

using namespace fatwood;

void visit_each_once(int64_t count, int64_t grain) {
  std::vector<int> visits(count);
  parallel_for(0, count, grain, [&](int64_t begin, int64_t end) {
    parallel_for(begin, end, 1, [&](int64_t first, int64_t last) {
      for (int64_t i = first; i < last; ++i) {
        ++visits[i];
      }
    });
  });
  EXPECT(std::ranges::count(visits, 1) == count);
}

void test_many_callers() {
  std::vector<std::jthread> callers;
  for (int caller = 0; caller < 3; ++caller) {
    callers.emplace_back([caller] {
      for (int round = 0; round < 1000; ++round) {
        visit_each_once((round * 7 + caller) % 300, round % 5);
      }
    });
  }
}

// Each part waits for all the others, which only separate threads can do.
void test_parts_run_side_by_side(int64_t threads) {
  host().set_thread_count(threads);
  std::atomic<int64_t> arrived = 0;
  parallel_for(0, threads, 1, [&](int64_t, int64_t) {
    EXPECT(in_parallel_region());
    for (++arrived; arrived < threads;) {
      std::this_thread::yield();
    }
  });
  EXPECT(!in_parallel_region());
}

void test_an_error_reaches_the_caller() {
  bool is_caught = false;
  try {
    parallel_for(0, 4, 1, [](int64_t begin, int64_t) { FATWOOD_CHECK_INDEX(begin != 0, "first"); });
  } catch (const IndexError&) {
    is_caught = true;
  }
  EXPECT(is_caught);
}

void test_a_forked_child_has_threads() {
  const pid_t child = fork();
  if (child == 0) {
    test_parts_run_side_by_side(3);
    _exit(0);
  }
  int status = -1;
  EXPECT(waitpid(child, &status, 0) == child && status == 0);
}

}  // namespace

int main() {
  test_parts_run_side_by_side(16);
  usleep(5000);  // They have gone to sleep.
  test_parts_run_side_by_side(4);
  test_an_error_reaches_the_caller();
  test_many_callers();
  test_a_forked_child_has_threads();
}
