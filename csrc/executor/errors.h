#pragma once

#include <c10/util/Exception.h>

namespace fatwood::executor {

// The graph does not hold for this call, and the call has changed nothing. So another may be tried.
class GuardError : public c10::ValueError {
 public:
  // Each is a sentence or more.
  explicit GuardError(const std::string& reason, const std::string& fix = "")
      : c10::ValueError(fix.empty() ? reason : reason + " " + fix), reason_(reason) {}

  const std::string& reason() const { return reason_; }

 private:
  std::string reason_;
};

}  // namespace fatwood::executor
