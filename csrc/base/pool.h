// The core's own threads. They start at the first job that is split.
#pragma once

#include "csrc/base/host.h"

namespace fatwood::pool {

// With the caller. At first it is OMP_NUM_THREADS, or else the cores that the process may use.
int64_t size();
void resize(int64_t count);

// The caller works too. While the threads have another caller's job, it does all the work itself.
void run(int64_t begin, int64_t end, int64_t grain, RangeWork work);

}  // namespace fatwood::pool
