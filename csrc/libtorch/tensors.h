// Passes tensors between the core and torch. Neither way copies an element.
#pragma once

#include <ATen/core/Tensor.h>
#include <c10/core/GradMode.h>

#include "csrc/base/tensor.h"

namespace fatwood::libtorch {

Type from_torch(at::ScalarType type);
at::ScalarType to_torch(Type type);

Device from_torch(c10::Device device);
c10::Device to_torch(Device device);

// A tensor that came from torch goes back as the same object.
Tensor from_torch(at::Tensor tensor);
at::Tensor to_torch(const Tensor& tensor);

TensorList from_torch(at::TensorList tensors);
std::vector<at::Tensor> to_torch(std::span<const Tensor> tensors);

// In libfatwood.so, every Memory comes from here or from from_torch.
std::shared_ptr<Memory> memory_of(c10::Storage storage);

inline at::IntArrayRef to_torch(Ints numbers) { return {numbers.data(), numbers.size()}; }

// Such as "float32[8, 32]".
std::string describe(const at::Tensor& tensor);

// While it lives, ops on this thread skip autograd and autocast: a graph has both written out.
class PlainDispatch {
 private:
  c10::AutoGradMode no_gradients_{false};
  c10::impl::ExcludeDispatchKeyGuard keys_{c10::autograd_dispatch_keyset_with_ADInplaceOrView |
                                           c10::autocast_dispatch_keyset};
};

// For an op of torch's that calls the core. Python tells torch's own errors apart, and no others.
template <typename Function>
auto with_torch_errors(Function function) {
  try {
    return function();
  } catch (const ValueError& error) {
    C10_THROW_ERROR(ValueError, error.what());
  } catch (const TypeError& error) {
    C10_THROW_ERROR(TypeError, error.what());
  }
}

}  // namespace fatwood::libtorch
