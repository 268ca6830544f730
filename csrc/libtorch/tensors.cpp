#include "csrc/libtorch/tensors.h"

#include <algorithm>

namespace fatwood::libtorch {
namespace {

// In the order of Type.
constexpr at::ScalarType kTypes[] = {
    at::kFloat,        at::kDouble,        at::kHalf,       at::kBFloat16,      at::kLong,
    at::kInt,          at::kShort,         at::kChar,       at::kByte,          at::kBool,
    at::kUInt16,       at::kUInt32,        at::kUInt64,     at::kFloat8_e4m3fn, at::kFloat8_e5m2,
    at::kComplexFloat, at::kComplexDouble, at::kComplexHalf};
static_assert(std::size(kTypes) == static_cast<size_t>(Type::kOther));

// It asks the storage each time, since torch may move a storage's bytes.
class TorchMemory final : public Memory {
 public:
  TorchMemory(c10::Storage storage, at::Tensor original)
      : storage(std::move(storage)), original(std::move(original)) {}

  const void* data() const override { return storage ? storage.data() : nullptr; }
  void* mutable_data() override { return storage ? storage.mutable_data() : nullptr; }
  size_t bytes() const override { return storage ? storage.nbytes() : 0; }
  bool is_borrowed() const override { return !storage || !storage.resizable(); }

  const void* identity() const override {
    return storage ? static_cast<const void*>(storage.unsafeGetStorageImpl())
                   : original.unsafeGetTensorImpl();
  }

  bool is_shared() const override {
    return is_borrowed() || storage.use_count() > 1u + original.defined() ||
           (original.defined() && original.use_count() > 1);
  }

  void note_write() override {
    if (original.defined() && !original.is_inference()) {
      original.unsafeGetTensorImpl()->bump_version();
    }
  }

  const c10::Storage storage;  // Null for some subclasses, and for a sparse tensor.
  const at::Tensor original;
};

Tensor::Form form_of(const at::Tensor& tensor) {
  constexpr c10::DispatchKeySet kLazy{c10::DispatchKey::Negative, c10::DispatchKey::Conjugate,
                                      c10::DispatchKey::ZeroTensor, c10::DispatchKey::Python};
  if (tensor.layout() != at::kStrided || tensor.is_nested()) {
    return Tensor::Form::kOther;
  }
  const bool is_lazy = tensor.key_set().has_any(kLazy) || !tensor.has_storage() ||
                       from_torch(tensor.scalar_type()) == Type::kOther;
  return is_lazy ? Tensor::Form::kLazy : Tensor::Form::kPlain;
}

}  // namespace

Type from_torch(at::ScalarType type) {
  return static_cast<Type>(std::ranges::find(kTypes, type) - kTypes);
}

at::ScalarType to_torch(Type type) {
  FATWOOD_CHECK_TYPE(type != Type::kOther, "A tensor has a type that programs cannot hold.");
  return kTypes[static_cast<size_t>(type)];
}

Device from_torch(c10::Device device) {
  using enum Device::Kind;
  return device.is_cpu() ? Device()
                         : Device{device.is_cuda()   ? kCuda
                                  : device.is_meta() ? kMeta
                                                     : kOther,
                                  device.index()};
}

c10::Device to_torch(Device device) {
  FATWOOD_CHECK_VALUE(device.is_cpu() || device.is_cuda(), "A tensor is on ", device,
                      ". Move it to the CPU or to CUDA.");
  return {device.is_cpu() ? c10::kCPU : c10::kCUDA, device.index};
}

std::shared_ptr<Memory> memory_of(c10::Storage storage) {
  return std::make_shared<TorchMemory>(std::move(storage), at::Tensor());
}

Tensor from_torch(at::Tensor given) {
  if (!given.defined()) {
    return {};
  }
  const Tensor::Form form = form_of(given);
  const bool is_dense = form != Tensor::Form::kOther;
  c10::Storage storage = is_dense && given.has_storage() ? given.storage() : c10::Storage();
  auto memory = std::make_shared<TorchMemory>(std::move(storage), std::move(given));
  const at::Tensor& original = memory->original;
  Tensor tensor(std::move(memory), from_torch(original.scalar_type()),
                original.is_nested() ? Ints() : Ints(original.sizes()),
                is_dense ? Ints(original.strides()) : Ints(),
                is_dense ? original.storage_offset() : 0, from_torch(original.device()));
  tensor.mark_original(form);
  return tensor;
}

at::Tensor to_torch(const Tensor& tensor) {
  if (!tensor.defined()) {
    return {};
  }
  const auto& memory = static_cast<const TorchMemory&>(*tensor.memory());
  if (tensor.is_original()) {
    return memory.original;
  }
  const c10::DispatchKey key =
      to_torch(tensor.device()).is_cpu() ? c10::DispatchKey::CPU : c10::DispatchKey::CUDA;
  at::Tensor result = at::detail::make_tensor<c10::TensorImpl>(
      c10::Storage(memory.storage), c10::DispatchKeySet(key),
      scalarTypeToTypeMeta(to_torch(tensor.type())));
  result.unsafeGetTensorImpl()->set_sizes_and_strides(to_torch(tensor.sizes()),
                                                      to_torch(tensor.strides()), tensor.offset());
  return result;
}

TensorList from_torch(at::TensorList tensors) {
  TensorList all;
  all.reserve(tensors.size());
  for (const at::Tensor& tensor : tensors) {
    all.push_back(from_torch(tensor));
  }
  return all;
}

std::vector<at::Tensor> to_torch(std::span<const Tensor> tensors) {
  std::vector<at::Tensor> all;
  all.reserve(tensors.size());
  for (const Tensor& tensor : tensors) {
    all.push_back(to_torch(tensor));
  }
  return all;
}

std::string describe(const at::Tensor& tensor) {
  return fatwood::describe(from_torch(tensor.scalar_type()), tensor.sizes());
}

}  // namespace fatwood::libtorch
