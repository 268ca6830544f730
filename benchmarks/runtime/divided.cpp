// A host that shows how the core's work would divide among more threads than the machine has. It
// runs each part on the calling thread, and counts the time that the other threads would have
// saved.
#include <algorithm>
#include <chrono>
#include <vector>

#include "csrc/base/host.h"

namespace {

using fatwood::RangeWork;
using Seconds = std::chrono::duration<double>;

constexpr Seconds kMeeting{2e-6};  // Assumed for each start and end of the threads.

Seconds saved;
bool is_inside = false;

class Divided final : public fatwood::Host {
 public:
  bool in_parallel_region() const override { return is_inside; }

  void parallel_for(int64_t begin, int64_t end, int64_t grain, RangeWork work) const override {
    const int64_t parts =
        std::min(thread_count(), (end - begin - 1) / std::max<int64_t>(grain, 1) + 1);
    run(begin, end, (end - begin - 1) / parts + 1, work);
  }

  void share(int64_t tasks, RangeWork work) const override { run(0, tasks, 1, work); }

 private:
  // Each piece goes to the thread that is free first.
  void run(int64_t begin, int64_t end, int64_t step, RangeWork work) const {
    if (is_inside || end - begin <= step || thread_count() == 1) {
      return work(begin, end);
    }
    std::vector<Seconds> busy(thread_count());
    is_inside = true;
    for (int64_t first = begin; first < end; first += step) {
      const auto start = std::chrono::steady_clock::now();
      work(first, std::min(first + step, end));
      const Seconds taken = std::chrono::steady_clock::now() - start;
      *std::ranges::min_element(busy) += taken;
      saved += taken;
    }
    is_inside = false;
    saved -= std::ranges::max(busy) + kMeeting;
  }
};

[[maybe_unused]] const bool installed = (fatwood::install_host(new Divided), true);

}  // namespace

extern "C" [[gnu::visibility("default")]] double fatwood_seconds_saved() { return saved.count(); }
