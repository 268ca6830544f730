// Runs the core's jobs on torch's threads.
//
// Each of OpenMP's regions ends by waiting for every thread. On a core that is shared, one may be
// away for milliseconds. So a series of the core's kernels has one region, whose threads are a
// Crew.
#pragma once

#include "csrc/base/host.h"

namespace fatwood::libtorch::team {

// As Host's functions of these names.
bool hold_threads(bool holds);
bool in_parallel_region();
void parallel_for(int64_t begin, int64_t end, int64_t grain, RangeWork work);

}  // namespace fatwood::libtorch::team
