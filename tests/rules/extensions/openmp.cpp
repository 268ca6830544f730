#include <pthread.h>
#include <torch/library.h>

TORCH_LIBRARY_FRAGMENT(threads, m) {
  m.def("openmp", [](int64_t size) {
    std::vector<int64_t> threads(size);
#pragma omp parallel for schedule(static)
    for (int64_t i = 0; i < size; ++i) {
      threads[i] = static_cast<int64_t>(pthread_self());
    }
    return threads;
  });
}
