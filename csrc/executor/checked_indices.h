// A GPU kernel asserts on an index that is out of range, and the process can then use that GPU no
// more. This gives a program kernels that note the fault, and go on with an index that is in range.
#pragma once

#include "csrc/executor/session.h"

namespace fatwood::executor {

class CheckedIndices {
 public:
  // It shares the session's weights.
  explicit CheckedIndices(const Session& session);

  // False if the program has nothing to check. It then cannot be run.
  bool is_needed() const { return session_.has_value(); }

  // As Session::call. It waits for the device, and throws for the first fault.
  TensorList call(std::span<const Tensor> inputs);

  struct Fault {
    std::string message;
    bool is_index;  // Or else an assertion of the model's.
  };

 private:
  std::vector<Fault> faults_;
  std::optional<Session> session_;
};

}  // namespace fatwood::executor
