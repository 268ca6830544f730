// fatwood::fused and fatwood::fused_ on CUDA.
#include <c10/cuda/CUDAException.h>
#include <c10/cuda/CUDAGuard.h>
#include <cuda.h>
#include <torch/library.h>

#include <mutex>
#include <unordered_map>

#include "cuda/fusion/compiler.h"
#include "cuda/fusion/source.h"

namespace fatwood::fusion {
namespace {

using Tensors = c10::SmallVector<at::Tensor, 4>;

// The runtime finds the driver's functions, so this library loads on a machine with no driver.
template <typename Function>
Function* from_driver(const char* name) {
  void* address = nullptr;
  C10_CUDA_CHECK(cudaGetDriverEntryPointByVersion(name, &address, 12000, cudaEnableLegacyStream));
  TORCH_CHECK(address, "The CUDA driver has no ", name, ". Upgrade it.");
  return reinterpret_cast<Function*>(address);
}

#define CALL_DRIVER(name, ...)                                                            \
  do {                                                                                    \
    static auto* const entry = from_driver<decltype(name)>(#name);                        \
    const CUresult result = entry(__VA_ARGS__);                                           \
    TORCH_CHECK(result == CUDA_SUCCESS,                                                   \
                #name " failed: ", cudaGetErrorString(static_cast<cudaError_t>(result))); \
  } while (false)

CUfunction function_for(const Code& code, const Layout& layout, c10::DeviceIndex device) {
  static std::mutex mutex;
  static auto& loaded = *new std::unordered_map<std::string, CUfunction>;
  const std::lock_guard lock(mutex);
  CUfunction& function = loaded[static_cast<char>(device) + code.text + '\n' + variant_of(layout)];
  if (!function) {
    int major = 0, minor = 0;
    C10_CUDA_CHECK(cudaDeviceGetAttribute(&major, cudaDevAttrComputeCapabilityMajor, device));
    C10_CUDA_CHECK(cudaDeviceGetAttribute(&minor, cudaDevAttrComputeCapabilityMinor, device));
    const std::string image = compile(source_for(code, layout), major * 10 + minor);
    CUmodule module = nullptr;
    CALL_DRIVER(cuModuleLoadData, &module, image.data());
    CALL_DRIVER(cuModuleGetFunction, &function, module, "fused");
  }
  return function;
}

void launch(const Code& code, const Layout& layout, c10::ArrayRef<double> scalars,
            at::TensorList outputs) {
  if (layout.count == 0) {
    return;
  }
  Parameters words = parameters_for(layout, scalars, outputs);
  c10::SmallVector<void*, 32> parameters;
  for (int64_t& word : words) {
    parameters.push_back(&word);
  }

  // The driver needs a current context, which a new thread lacks until the runtime sets one.
  const c10::DeviceIndex device = outputs[0].device().index();
  CUcontext context = nullptr;
  CALL_DRIVER(cuCtxGetCurrent, &context);
  if (!context) {
    C10_CUDA_CHECK(cudaSetDevice(device));
  }
  constexpr int64_t kPerBlock = kThreadsPerBlock * kElementsPerThread;
  CALL_DRIVER(cuLaunchKernel, function_for(code, layout, device),
              (layout.count + kPerBlock - 1) / kPerBlock, 1, 1, kThreadsPerBlock, 1, 1, 0,
              c10::cuda::getCurrentCUDAStream(device), parameters.data(), nullptr);
}

c10::Device device_of(at::TensorList tensors) {
  const auto* first = std::ranges::find_if(tensors, &at::Tensor::is_cuda);
  for (const at::Tensor& tensor : tensors) {
    TORCH_CHECK_VALUE(tensor.device() == first->device(), "A fused op was given tensors on ",
                      first->device(), " and on ", tensor.device(), ".");
  }
  return first->device();
}

std::vector<at::Tensor> fused(at::TensorList inputs, c10::ArrayRef<double> scalars,
                              std::string_view text) {
  const c10::cuda::CUDAGuard on_device(device_of(inputs));
  const libtorch::FusedCall call({}, inputs, scalars.size(), text);
  std::vector<at::Tensor> outputs = call.new_outputs();
  launch(call.code(), call.layout(), scalars, outputs);
  return outputs;
}

void fused_in_place(at::TensorList targets, at::TensorList others, c10::ArrayRef<double> scalars,
                    std::string_view text) {
  TORCH_CHECK_VALUE(!targets.empty(), "fatwood::fused_ needs a target for each store.");
  Tensors inputs(targets.begin(), targets.end());
  inputs.append(others.begin(), others.end());
  const c10::cuda::CUDAGuard on_device(device_of(inputs));
  const libtorch::FusedCall call(targets, others, scalars.size(), text);
  launch(call.code(), call.layout(), scalars, targets);
}

}  // namespace

TORCH_LIBRARY_FRAGMENT(fatwood, m) {
  m.impl("fused", c10::DispatchKey::CUDA, &fused);
  m.impl("fused_", c10::DispatchKey::CUDA, &fused_in_place);
}

}  // namespace fatwood::fusion
