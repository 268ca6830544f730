// A GPU kernel asserts on an index that is out of range, and the process can then use that GPU no
// more. This gives a program kernels that note the fault, and go on with an index that is in range.
#pragma once

#include "csrc/executor/program.h"

namespace fatwood::executor {

class CheckedIndices {
 public:
  // It shares the program's weights.
  explicit CheckedIndices(const Program& program);

  // False if the program has nothing to check. It then cannot be run.
  bool is_needed() const { return program_.has_value(); }

  // As Program::run. It waits for the device, and throws for the first fault.
  std::vector<at::Tensor> run(c10::ArrayRef<c10::IValue> inputs) const;

  struct Fault {
    std::string message;
    bool is_index;  // Or else an assertion of the model's.
  };

 private:
  std::vector<Fault> faults_;
  std::optional<Program> program_;
};

}  // namespace fatwood::executor
