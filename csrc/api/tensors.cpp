#include "csrc/api/tensors.h"

#include <ATen/ops/empty.h>
#include <ATen/ops/from_blob.h>
#include <c10/core/Stream.h>
#include <c10/core/impl/DeviceGuardImplInterface.h>

#include <algorithm>

#include "csrc/api/status.h"
#include "csrc/device/backend.h"
#include "csrc/storage/types.h"

namespace fatwood::api {
namespace {

constexpr int32_t kMaxRank = 64;

// In the order of fatwood_type, which counts from 1.
constexpr at::ScalarType kTypes[] = {at::kFloat, at::kDouble, at::kHalf, at::kBFloat16, at::kLong,
                                     at::kInt,   at::kShort,  at::kChar, at::kByte,     at::kBool};

thread_local void* input_stream = nullptr;

at::Tensor tensor_over(const fatwood_tensor& view, c10::Device device) {
  TORCH_CHECK_VALUE(view.type >= 1 && view.type <= std::ssize(kTypes), "A tensor's type is ",
                    view.type, ". Use a value of fatwood_type.");
  TORCH_CHECK_VALUE(view.rank >= 0 && view.rank <= kMaxRank, "A tensor's rank is ", view.rank,
                    ", and must be from 0 to ", kMaxRank, ".");
  const at::IntArrayRef shape(view.rank ? required(view.shape, "shape") : nullptr, view.rank);
  const at::IntArrayRef strides(view.strides, view.strides ? view.rank : 0);
  const auto is_negative = [](int64_t number) { return number < 0; };
  TORCH_CHECK_VALUE(
      std::ranges::none_of(shape, is_negative) && std::ranges::none_of(strides, is_negative),
      "A tensor has shape ", shape, " and strides ", strides, ", and none may be negative.");
  TORCH_CHECK_VALUE(!view.on_device || !device.is_cpu(), "A tensor is marked `on_device`, and ",
                    "this call takes host memory. Set that field to 0.");
  const auto options =
      at::dtype(kTypes[view.type - 1]).device(view.on_device ? device : c10::Device(c10::kCPU));
  // Its pointer may be anything, and torch would ask CUDA which device that belongs to.
  if (std::ranges::count(shape, 0) > 0) {
    return at::empty(shape, options);
  }
  required(view.data, "data");
  return view.strides ? at::from_blob(view.data, shape, strides, options)
                      : at::from_blob(view.data, shape, options);
}

}  // namespace

at::Tensor borrow(const fatwood_tensor* given, c10::Device device) {
  return borrow(required(given, "tensor"), 1, device)[0];
}

std::vector<at::Tensor> borrow(const fatwood_tensor* given, size_t count, c10::Device device) {
  std::vector<at::Tensor> tensors;
  for (size_t i = 0; i < count; ++i) {
    tensors.push_back(tensor_over(required(given, "tensors")[i], device));
  }
  if (std::ranges::any_of(tensors, &at::Tensor::is_cuda)) {
    device::backend().wait_for(device.index(), input_stream);
  }
  return tensors;
}

int32_t code_of(at::ScalarType type) {
  const auto* found = std::ranges::find(kTypes, type);
  return found == std::end(kTypes) ? 0 : found - kTypes + 1;
}

fatwood_tensor view_of(at::Tensor& result) {
  const int32_t type = code_of(result.scalar_type());
  TORCH_CHECK_TYPE(type, "A result is ", storage::describe(result),
                   ", which the C API cannot describe. Convert it in the model.");
  if (!result.is_contiguous() || result.is_neg() || !result.storage().resizable()) {
    result = result.clone(at::MemoryFormat::Contiguous);
  }
  return {result.data_ptr(),     type,    static_cast<int32_t>(result.dim()),
          result.sizes().data(), nullptr, !result.is_cpu()};
}

void wait_for_gpu(const fatwood_tensor* tensors, size_t count, c10::Device device) {
  if (std::any_of(tensors, tensors + count, [](const auto& each) { return each.on_device; })) {
    c10::impl::getDeviceGuardImpl(device.type())->getStream(device).synchronize();
  }
}

const fatwood_tensor* Loans::lend(std::vector<at::Tensor> tensors) {
  std::vector<fatwood_tensor> views;
  for (at::Tensor& tensor : tensors) {
    views.push_back(view_of(tensor = tensor.cpu()));
  }
  tensors_ = std::move(tensors);
  views_ = std::move(views);
  return views_.data();
}

const char* const* Loans::lend(std::vector<std::string> names) {
  names_ = std::move(names);
  pointers_.clear();
  for (const std::string& name : names_) {
    pointers_.push_back(name.c_str());
  }
  return pointers_.data();
}

}  // namespace fatwood::api

void fatwood_set_input_stream(void* stream) { fatwood::api::input_stream = stream; }
