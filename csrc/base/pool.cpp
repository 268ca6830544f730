#include "csrc/base/pool.h"

#include <thread>

#include "csrc/base/crew.h"
#include "csrc/system/process.h"

namespace fatwood::pool {
namespace {

constexpr int64_t kMostThreads = 1024;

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
      std::thread([this] {
        system::name_thread("fatwood");
        crew_.serve();
      }).detach();
    }
    crew_.run(begin, end, parts, work);
    return true;
  }

 private:
  std::mutex turn_;
  int64_t workers_ = 0;
  Crew crew_;
};

// Never destroyed, since its threads never end. A forked child has none of them, and starts anew.
Pool* instance = [] {
  system::on_fork(nullptr, nullptr, [] { instance = new Pool; });
  return new Pool;
}();

}  // namespace

int64_t size() {
  if (chosen_size == 0) {
    const char* const variable = std::getenv("OMP_NUM_THREADS");
    const int64_t asked = variable ? std::atoll(variable) : 0;
    chosen_size = std::min(asked > 0 ? asked : system::usable_cores(), kMostThreads);
  }
  return chosen_size;
}

void resize(int64_t count) { chosen_size = std::clamp<int64_t>(count, 1, kMostThreads); }

void run(int64_t begin, int64_t end, int64_t grain, RangeWork work) {
  const int64_t parts = Crew::parts_for(end - begin, grain, size());
  if (parts < 2 || Crew::is_at_work() || !instance->try_run(begin, end, parts, work)) {
    work(begin, end);
  }
}

}  // namespace fatwood::pool
