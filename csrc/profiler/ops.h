#pragma once

#include <memory>

namespace fatwood::profiler {

// While it lives, a provider's ops are spans.
class OpObserver {
 public:
  virtual ~OpObserver() = default;
};

// A provider sets it as it is loaded.
inline std::unique_ptr<OpObserver> (*observe_ops)(bool shapes) = nullptr;

}  // namespace fatwood::profiler
