#pragma once

#include <cstdint>

namespace fatwood::kernels {

// The elementwise work that follows a kernel, which is done while its result is still in the cache.
// The kernel hands over each element of that result once, on any thread, and never reads it again.
class Epilogue {
 public:
  // `rows` runs of `columns` finished elements, which start `pitch` apart.
  virtual void run(const void* first, int64_t rows, int64_t columns, int64_t pitch) const = 0;

 protected:
  ~Epilogue() = default;
};

inline void hand_over(const Epilogue* epilogue, const void* first, int64_t rows, int64_t columns,
                      int64_t pitch) {
  if (epilogue) {
    columns == pitch ? epilogue->run(first, 1, rows * columns, rows * columns)
                     : epilogue->run(first, rows, columns, pitch);
  }
}

}  // namespace fatwood::kernels
