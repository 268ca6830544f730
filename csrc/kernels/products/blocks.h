// Cuts work into blocks that fit in the caches, and gives a thread memory for them.
#pragma once

#include <cstdint>

namespace fatwood::kernels {

inline int64_t pieces_of(int64_t size, int64_t step) { return (size + step - 1) / step; }
inline int64_t round_up(int64_t size, int64_t step) { return pieces_of(size, step) * step; }

// The largest step up to about `limit` that cuts `size` into nearly equal pieces.
inline int64_t even_step(int64_t size, int64_t limit, int64_t multiple = 1) {
  return round_up(pieces_of(size, pieces_of(size, limit)), multiple);
}

// Floats that are not set, from the start of a cache line. The thread keeps up to 32 MB of them
// for its next Scratch. Each must end before those that the thread made earlier.
class Scratch {
 public:
  explicit Scratch(int64_t count);
  Scratch(const Scratch&) = delete;
  ~Scratch();

  float* data() const { return data_; }

 private:
  float* data_;
  int64_t count_;
  bool is_kept_;
};

}  // namespace fatwood::kernels
