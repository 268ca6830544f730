#pragma once

#include <ATen/core/dispatch/Dispatcher.h>

#include "csrc/storage/json.h"
#include "ops/table.h"

namespace fatwood::libtorch {

// An op of torch's that a program may hold, with what its schema and the op table say about it.
class Schema {
 public:
  // Takes a name such as "aten::add.Tensor". An unknown or a refused op is a FormatError.
  explicit Schema(const std::string& name);

  // As a program's file has it.
  storage::Json describe() const;

  // Throws, naming the op, if it has no kernel for that kind of device.
  void check_runs_on(c10::DeviceType device) const;

  const std::string name;
  const c10::OperatorHandle handle;
  const c10::FunctionSchema schema;

  bool is_random = false;
  std::optional<size_t> generator;  // The argument for one, if it has such.

 private:
  // Keeps `handle` valid if the library that defined the op goes away.
  c10::RegistrationHandleRAII registration_;
  const ops::Row& row_;
};

}  // namespace fatwood::libtorch
