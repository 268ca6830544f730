#pragma once

#include <cstdint>

namespace fatwood {

// The physical cores that the process may run on, or fewer if its container has a quota of time.
int64_t usable_cores();

}  // namespace fatwood
