// Tensors and names as they cross the C API.
#pragma once

#include <ATen/core/Tensor.h>

#include <string>
#include <vector>

#include "fatwood/tensor.h"

namespace fatwood::api {

// Views the caller's memory. `device` is where a tensor marked `on_device` lives.
at::Tensor borrow(const fatwood_tensor* given, c10::Device device);
std::vector<at::Tensor> borrow(const fatwood_tensor* given, size_t count, c10::Device device);

// What a handle has lent to its caller. Each loan ends the last one of its sort.
class Loans {
 public:
  const fatwood_tensor* lend(std::vector<at::Tensor> tensors);
  const char* const* lend(std::vector<std::string> names);

 private:
  std::vector<at::Tensor> tensors_;
  std::vector<fatwood_tensor> views_;
  std::vector<std::string> names_;
  std::vector<const char*> pointers_;
};

}  // namespace fatwood::api
