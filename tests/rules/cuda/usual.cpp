#include <torch/library.h>

#ifdef WITH_CUDA
#include <cuda_runtime_api.h>

at::Tensor negate_cuda(const at::Tensor& tensor);
const char* cuda_compiler();
#endif

TORCH_LIBRARY(usual, m) {
  m.def("negate(Tensor tensor) -> Tensor");
#ifdef WITH_CUDA
  m.impl("negate", c10::DispatchKey::CUDA, &negate_cuda);
  m.def("variant", [] { return std::string(cuda_compiler()); });
#else
  m.def("variant", [] { return std::string("cpu"); });
#endif
}
