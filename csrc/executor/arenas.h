// The memory of the runs that have ended, for the next run of any program. So the process has about
// as many arenas as it has had runs under way at once, however many programs it holds.
#pragma once

#include "csrc/base/tensor.h"

namespace fatwood::executor {

using Arena = std::shared_ptr<Memory>;

// It has at least that many bytes, and at most twice as many.
Arena take_arena(size_t bytes);

void give_back_arena(Arena arena, const void* user);

// Frees the idle arenas that `user` was the last to give back.
void free_arenas_of(const void* user);

}  // namespace fatwood::executor
