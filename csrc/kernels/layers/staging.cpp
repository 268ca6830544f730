#include "csrc/kernels/layers/staging.h"

#include "csrc/base/copy.h"
#include "csrc/kernels/layers/formats.h"

namespace fatwood::kernels {
namespace {

bool is_ready(const Tensor& tensor, Type type, Ints strides) {
  return tensor.type() == type && has_strides(tensor, strides);
}

}  // namespace

bool is_better_declined(const Call& call, bool takes_pixels) {
  return call.may_decline() && std::ranges::any_of(call.arguments(), [=](const Argument& argument) {
           const Tensor* const floats = tensor_of(argument);
           const bool is_dense =
               floats && (floats->is_contiguous() || (takes_pixels && is_channels_last(*floats)));
           return argument.is_tensor() && !is_dense && !dense_of(argument, Type::kInt64);
         });
}

Staging::~Staging() = default;

const Tensor& Staging::add(Type type, Ints sizes, Ints strides, const Tensor& destination) {
  copies_.push_back({empty(sizes, type, strides), destination});
  return copies_.back().working;
}

Staging::Elements Staging::read_as(Type stored, const Tensor* tensor, Ints strides) {
  if (tensor && !is_ready(*tensor, stored, strides)) {
    const Tensor& working = add(stored, tensor->sizes(), strides);
    copy(working, *tensor);
    tensor = &working;
  }
  return {tensor ? const_cast<void*>(tensor->data()) : nullptr};
}

Staging::Elements Staging::read_or(const Tensor* tensor, int64_t count, double value) {
  if (!tensor) {
    tensor = &add(working_, {count}, {});
    fill(*tensor, value);
  }
  return read(tensor);
}

Staging::Elements Staging::update(const Tensor* tensor) {
  if (tensor && !is_ready(*tensor, working_, {})) {
    const Tensor& working = add(working_, tensor->sizes(), {}, *tensor);
    copy(working, *tensor);
    tensor = &working;
  }
  return {tensor ? tensor->mutable_data() : nullptr};
}

Staging::Elements Staging::write_as(Type stored, size_t index, Ints sizes, Type type, Ints strides,
                                    Ints working_strides) {
  const Tensor& result = call_.make(index, sizes, type, strides);
  return {(is_ready(result, stored, working_strides) ? result
                                                     : add(stored, sizes, working_strides, result))
              .mutable_data()};
}

Staging::Elements Staging::write_if_wanted(size_t index, Ints sizes, Type type) {
  return call_.wants(index) ? write(index, sizes, type) : Elements{};
}

Staging::Elements Staging::scratch(int64_t count) {
  return {add(working_, {count}, {}).mutable_data()};
}

bool Staging::finish() {
  for (const Copy& staged : copies_) {
    if (staged.destination.defined()) {
      copy(staged.destination, staged.working);
    }
  }
  return true;
}

}  // namespace fatwood::kernels
