#include <ATen/ATen.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <dlfcn.h>

#include "csrc/device/backend.h"

int main() {
  TORCH_CHECK(dlsym(RTLD_DEFAULT, "Py_Initialize") == nullptr);
  TORCH_CHECK(!fatwood::device::backend().has_cuda());

  // The first step moves each element by the learning rate, against its gradient.
  const at::Tensor param = at::ones({2});
  const auto list = [](const at::Tensor& tensor) { return c10::List<at::Tensor>({tensor}); };
  c10::Stack stack = {
      list(param),          list(at::tensor({3.0F, -5.0F})), list(at::zeros({2})),
      list(at::zeros({2})), c10::List<at::Tensor>(),         c10::List<int64_t>({1})};
  stack.insert(stack.end(), {0.25, 0.9, 0.999, 1e-8, 0.0, false});
  c10::Dispatcher::singleton().findSchemaOrThrow("fatwood::adamw_step_", "").callBoxed(stack);
  TORCH_CHECK(at::allclose(param, at::tensor({0.75F, 1.25F})), param);
}
