#pragma once

#include <ATen/core/dispatch/Dispatcher.h>

#include <optional>
#include <string>
#include <vector>

namespace fatwood::program {

// An op that a program may hold, with what its schema and the op table say about it.
class Operator {
 public:
  // Takes a name such as "aten::add.Tensor". An unknown or a refused op is a FormatError.
  explicit Operator(const std::string& name);

  // Throws, naming the op, if it has no kernel for that kind of device.
  void check_runs_on(c10::DeviceType device) const;

  const std::string name;
  const c10::OperatorHandle handle;
  const c10::FunctionSchema schema;

  std::string_view kernel;      // Its direct kernel, if it has one.
  std::vector<size_t> written;  // The arguments that it changes.
  std::vector<size_t> viewed;   // The arguments whose memory its results may share.
  bool is_random = false;
  bool squeezes = false;            // The rank of its result depends on which sizes are 1.
  std::optional<size_t> generator;  // The argument for one, if it has such.

 private:
  // Keeps `handle` valid if the library that defined the op goes away.
  c10::RegistrationHandleRAII registration_;
  bool cuda_only_ = false;
};

}  // namespace fatwood::program
