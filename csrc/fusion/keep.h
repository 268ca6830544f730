// The statement keep(key, chance), which is dropout's mask. It is no formula, because it depends on
// each element's place in the result, counted row by row whatever the strides.
#pragma once

#include "csrc/fusion/layout.h"

namespace fatwood::fusion {

// For `count` elements of the result's memory, from `first` on. `key` is the number of an input.
void keep(const Layout& layout, size_t key, double chance, int64_t first, int64_t count,
          float* out);
void keep(const Layout& layout, size_t key, double chance, int64_t first, int64_t count,
          double* out);

}  // namespace fatwood::fusion
