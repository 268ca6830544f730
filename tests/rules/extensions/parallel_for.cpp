#include <ATen/ATen.h>
#include <ATen/Parallel.h>
#include <pthread.h>
#include <torch/library.h>

#ifndef __clang__
#error "at::parallel_for alone should not need gcc."
#endif

TORCH_LIBRARY_FRAGMENT(threads, m) {
  m.def("parallel_for", [](int64_t size, int64_t grain) {
    std::vector<int64_t> threads(size);
    at::parallel_for(0, size, grain, [&](int64_t begin, int64_t end) {
      for (int64_t i = begin; i < end; ++i) {
        threads[i] += static_cast<int64_t>(pthread_self());
      }
    });
    return threads;
  });
  m.def("parallel_sum", [](int64_t from, int64_t to, int64_t grain) {
    const auto add = [](int64_t begin, int64_t end, int64_t sum) {
      for (int64_t i = begin; i < end; ++i) {
        TORCH_CHECK(i != 1000, "failed in a worker");
        sum += i;
      }
      return sum;
    };
    return at::parallel_reduce(from, to, grain, int64_t{0}, add, std::plus<>());
  });
}
