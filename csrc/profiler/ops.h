#pragma once

#include <cstdint>

namespace fatwood::profiler {

// While it lives, torch's ops, backward functions and `record_function` blocks are spans.
class OpObserver {
 public:
  explicit OpObserver(bool shapes);
  ~OpObserver();
  OpObserver(const OpObserver&) = delete;
  OpObserver& operator=(const OpObserver&) = delete;

 private:
  uint64_t handle_;
};

}  // namespace fatwood::profiler
