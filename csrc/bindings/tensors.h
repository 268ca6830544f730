// Has pybind11 pass the core's tensors as torch's. Include it after <torch/extension.h>.
#pragma once

#include "csrc/libtorch/tensors.h"

template <>
struct pybind11::detail::type_caster<fatwood::Tensor> {
  PYBIND11_TYPE_CASTER(fatwood::Tensor, const_name("torch.Tensor"));

  bool load(handle given, bool) {
    if (!THPVariable_Check(given.ptr())) {
      return false;
    }
    value = fatwood::libtorch::from_torch(THPVariable_Unpack(given.ptr()));
    return true;
  }

  static handle cast(const fatwood::Tensor& tensor, return_value_policy, handle) {
    return THPVariable_Wrap(fatwood::libtorch::to_torch(tensor));
  }
};
