#include "csrc/api/tensors.h"

#include <algorithm>

#include "csrc/api/status.h"
#include "csrc/base/copy.h"
#include "csrc/base/host.h"
#include "csrc/device/backend.h"

namespace fatwood::api {
namespace {

constexpr int32_t kMaxRank = Tensor::kMaxRank;

// Type is in the order of fatwood_type, which counts from 1.
static_assert(static_cast<int>(Type::kBool) + 1 == FATWOOD_BOOL);

thread_local void* input_stream = nullptr;

Tensor tensor_over(const fatwood_tensor& view, Device device) {
  FATWOOD_CHECK_VALUE(view.type >= 1 && view.type <= FATWOOD_BOOL, "A tensor's type is ", view.type,
                      ". Use a value of fatwood_type.");
  FATWOOD_CHECK_VALUE(view.rank >= 0 && view.rank <= kMaxRank, "A tensor's rank is ", view.rank,
                      ", and must be from 0 to ", kMaxRank, ".");
  const Ints shape(view.rank ? required(view.shape, "shape") : nullptr, view.rank);
  const Ints strides(view.strides, view.strides ? view.rank : 0);
  const auto is_negative = [](int64_t number) { return number < 0; };
  FATWOOD_CHECK_VALUE(
      std::ranges::none_of(shape, is_negative) && std::ranges::none_of(strides, is_negative),
      "A tensor has shape ", shape, " and strides ", strides, ", and none may be negative.");
  FATWOOD_CHECK_VALUE(!view.on_device || !device.is_cpu(), "A tensor is marked `on_device`, and ",
                      "this call takes host memory. Set that field to 0.");
  const auto type = static_cast<Type>(view.type - 1);
  const Device place = view.on_device ? device : kCpu;
  if (std::ranges::count(shape, 0) > 0) {  // Its pointer may be anything.
    return empty(shape, type, place);
  }
  const size_t bytes = bytes_for({Tensor(nullptr, type, shape, strides).extent()}, type);
  return {host().wrap(required(view.data, "data"), bytes, place, nullptr),
          type,
          shape,
          strides,
          0,
          place};
}

}  // namespace

Tensor borrow(const fatwood_tensor* given, Device device) {
  return borrow(required(given, "tensor"), 1, device)[0];
}

TensorList borrow(const fatwood_tensor* given, size_t count, Device device) {
  TensorList tensors;
  for (size_t i = 0; i < count; ++i) {
    tensors.push_back(tensor_over(required(given, "tensors")[i], device));
  }
  if (std::ranges::any_of(tensors,
                          [](const Tensor& tensor) { return tensor.device().is_cuda(); })) {
    device::backend().wait_for(device.index, input_stream);
  }
  return tensors;
}

int32_t code_of(Type type) { return kComputed.has(type) ? static_cast<int32_t>(type) + 1 : 0; }

fatwood_tensor view_of(Tensor& result) {
  const int32_t type = code_of(result.type());
  FATWOOD_CHECK_TYPE(type, "A result is ", describe(result),
                     ", which the C API cannot describe. Convert it in the model.");
  if (!result.is_contiguous() || result.form() != Tensor::Form::kPlain ||
      result.memory()->is_borrowed()) {
    result = clone(result);
  }
  return {result.mutable_data(), type,    static_cast<int32_t>(result.dim()),
          result.sizes().data(), nullptr, !result.device().is_cpu()};
}

void wait_for_gpu(const fatwood_tensor* tensors, size_t count, Device device) {
  if (std::any_of(tensors, tensors + count, [](const auto& each) { return each.on_device; })) {
    host().current_stream(device)->synchronize();
  }
}

const fatwood_tensor* Loans::lend(TensorList tensors) {
  std::vector<fatwood_tensor> views;
  for (Tensor& tensor : tensors) {
    views.push_back(view_of(tensor = moved_to(tensor, kCpu)));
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
