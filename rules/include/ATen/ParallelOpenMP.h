// Takes the place of torch's header, so that at::parallel_for runs on torch's threads without
// -fopenmp. With that flag clang would call LLVM's OpenMP runtime, a second thread pool beside
// torch's libgomp. Without it torch's own header runs the loop on one thread.
#pragma once
#pragma GCC system_header

// The rules define the second for a target with -fno-openmp, which asks for that one thread.
#if defined(_OPENMP) || defined(FATWOOD_NO_OPENMP)
#include_next <ATen/ParallelOpenMP.h>
#else

#include <algorithm>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <exception>

#define INTRA_OP_PARALLEL

namespace at::internal {

// Named apart from <omp.h>, whose declarations vary in their exception specification.
void gomp_parallel(void (*body)(void*), void* data, unsigned threads,
                   unsigned flags) __asm__("GOMP_parallel");
int gomp_team_size() __asm__("omp_get_num_threads");
int gomp_team_member() __asm__("omp_get_thread_num");

// Splits the range exactly as torch does, so that reductions round alike.
template <typename F>
inline void invoke_parallel(int64_t begin, int64_t end, int64_t grain_size, const F& f) {
  std::atomic<bool> failed{false};
  std::exception_ptr first_failure;

  auto share = [&]() noexcept {
    const int64_t length = end - begin;
    const int64_t team = gomp_team_size();
    const int64_t shares = grain_size > 0 ? std::min(team, divup(length, grain_size)) : team;
    const int64_t width = divup(length, shares);
    const int member = gomp_team_member();
    if (member * width >= length) {
      return;
    }
    try {
      const ThreadIdGuard guard(member);
      f(begin + member * width, begin + std::min(length, (member + 1) * width));
    } catch (...) {
      if (!failed.exchange(true)) {
        first_failure = std::current_exception();
      }
    }
  };
  gomp_parallel([](void* data) { (*static_cast<decltype(share)*>(data))(); }, &share, 0, 0);

  if (first_failure) {
    std::rethrow_exception(first_failure);
  }
}

}  // namespace at::internal

#endif
