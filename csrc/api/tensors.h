// Tensors and names as they cross the C API.
#pragma once

#include <string>
#include <vector>

#include "csrc/base/tensor.h"
#include "fatwood/tensor.h"

namespace fatwood::api {

// Views the caller's memory. `device` is where a tensor marked `on_device` lives. The current
// stream will read such a tensor only after the caller has written it.
Tensor borrow(const fatwood_tensor* given, Device device);
TensorList borrow(const fatwood_tensor* given, size_t count, Device device);

// 0 if fatwood_type lacks it.
int32_t code_of(Type type);

// First makes it row-major, and independent of any memory that the caller lent.
fatwood_tensor view_of(Tensor& result);

// If a tensor is on the GPU. The caller may use or reuse its memory as soon as a call returns.
void wait_for_gpu(const fatwood_tensor* tensors, size_t count, Device device);

// What a handle has lent to its caller. Each loan ends the last one of its sort.
class Loans {
 public:
  const fatwood_tensor* lend(TensorList tensors);
  const char* const* lend(std::vector<std::string> names);

 private:
  TensorList tensors_;
  std::vector<fatwood_tensor> views_;
  std::vector<std::string> names_;
  std::vector<const char*> pointers_;
};

}  // namespace fatwood::api
