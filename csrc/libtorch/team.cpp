#include "csrc/libtorch/team.h"

#include <ATen/Parallel.h>

#include <utility>

#include "csrc/base/crew.h"

// libgomp's form of a region that need not end in the function that starts it.
extern "C" {
void GOMP_parallel_start(void (*body)(void*), void* data, unsigned threads);
void GOMP_parallel_end();
}

namespace fatwood::libtorch::team {
namespace {

// As OpenMP has a team for each thread that calls it.
struct Team {
  Crew crew;
  bool may_start = false, has_started = false;
};

thread_local Team own;

}  // namespace

bool hold_threads(bool holds) {
  if (!holds && std::exchange(own.has_started, false)) {
    own.crew.set_dismissed(true);
    GOMP_parallel_end();
  }
  return std::exchange(own.may_start, holds);
}

bool in_parallel_region() {
  return own.has_started ? Crew::is_at_work() : at::in_parallel_region();
}

void parallel_for(int64_t begin, int64_t end, int64_t grain, RangeWork work) {
  if (!own.may_start) {
    return at::parallel_for(begin, end, grain, work);
  }
  const int64_t parts = Crew::parts_for(end - begin, grain, at::get_num_threads());
  if (parts < 2 || in_parallel_region()) {
    return work(begin, end);
  }
  if (!std::exchange(own.has_started, true)) {
    own.crew.set_dismissed(false);
    GOMP_parallel_start([](void* crew) { static_cast<Crew*>(crew)->serve(); }, &own.crew, 0);
  }
  own.crew.run(begin, end, parts, work);
}

}  // namespace fatwood::libtorch::team
