#pragma once

#include "csrc/base/errors.h"

namespace fatwood::executor {

// The graph does not hold for this call, and the call has changed nothing. So another may be tried.
class GuardError : public ValueError {
 public:
  // Each is a sentence or more.
  explicit GuardError(const std::string& reason, const std::string& fix = "")
      : ValueError(fix.empty() ? reason : reason + " " + fix), reason_(reason) {}

  const std::string& reason() const { return reason_; }

 private:
  std::string reason_;
};

}  // namespace fatwood::executor
