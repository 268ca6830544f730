// Tensors as DLPack describes them.
#include <dlpack/dlpack.h>

#include "csrc/api/program.h"
#include "csrc/api/status.h"
#include "csrc/api/tensors.h"

using namespace fatwood;
using api::guarded;
using api::required;

namespace {

DLDataType dlpack_type(Type type) {
  const uint8_t code = type == Type::kBFloat16 ? kDLBfloat
                       : type == Type::kBool   ? kDLBool
                       : type == Type::kUInt8  ? kDLUInt
                       : kFloats.has(type)     ? kDLFloat
                                               : kDLInt;
  return {code, static_cast<uint8_t>(8 * bytes_of(type)), 1};
}

// 0 if fatwood_type lacks it.
int32_t code_of(DLDataType given) {
  for (const TypeFacts& facts : kTypeFacts) {
    const DLDataType own = dlpack_type(facts.type);
    if (own.code == given.code && own.bits == given.bits && own.lanes == given.lanes) {
      return api::code_of(facts.type);
    }
  }
  return 0;
}

struct Loan {
  Tensor tensor;
  DLManagedTensorVersioned managed;
};

}  // namespace

fatwood_status fatwood_outputs_to_dlpack(const fatwood_outputs* outputs, size_t index,
                                         DLManagedTensorVersioned** tensor) {
  return guarded([&] {
    const TensorList& all = required(outputs, "outputs")->tensors;
    FATWOOD_CHECK_VALUE(index < all.size(), "The index is ", index, ", and there are ", all.size(),
                        " outputs.");
    required(tensor, "tensor");
    auto* const loan = new Loan{all[index], {}};
    const Tensor& lent = loan->tensor;
    loan->managed = {
        .version = {DLPACK_MAJOR_VERSION, DLPACK_MINOR_VERSION},
        .manager_ctx = loan,
        .deleter =
            [](DLManagedTensorVersioned* self) { delete static_cast<Loan*>(self->manager_ctx); },
        .flags = 0,
        .dl_tensor = {.data = lent.mutable_data(),
                      .device = lent.device().is_cpu() ? DLDevice{kDLCPU, 0}
                                                       : DLDevice{kDLCUDA, lent.device().index},
                      .ndim = static_cast<int32_t>(lent.dim()),
                      .dtype = dlpack_type(lent.type()),
                      .shape = const_cast<int64_t*>(lent.sizes().data()),
                      .strides = const_cast<int64_t*>(lent.strides().data()),
                      .byte_offset = 0}};
    *tensor = &loan->managed;
  });
}

fatwood_status fatwood_tensor_from_dlpack(const void* dl_tensor, fatwood_tensor* view) {
  return guarded([&] {
    const DLTensor& given = *static_cast<const DLTensor*>(required(dl_tensor, "dl_tensor"));
    const DLDeviceType place = given.device.device_type;
    FATWOOD_CHECK_VALUE(place == kDLCPU || place == kDLCUDAHost || place == kDLCUDA,
                        "The DLTensor must be in the memory of the host or of a CUDA device.");
    const int32_t type = code_of(given.dtype);
    FATWOOD_CHECK_TYPE(type, "The DLTensor's type is none of fatwood_type.");
    char* const data = given.data ? static_cast<char*>(given.data) + given.byte_offset : nullptr;
    *required(view, "view") = {data,        type,          given.ndim,
                               given.shape, given.strides, place == kDLCUDA};
  });
}
