// The names that files and messages give to tensors' types.
#pragma once

#include <ATen/core/Tensor.h>

#include <string>
#include <string_view>

namespace fatwood::storage {

// As torch's Python names them, such as "float32". An unknown name is a FormatError.
at::ScalarType type_named(std::string_view name);
std::string type_name(at::ScalarType type);

// As safetensors names them, such as "F32". The code is empty for a type that it cannot hold.
at::ScalarType type_with_code(std::string_view code);
std::string_view type_code(at::ScalarType type);

// Such as "float32[8, 32]".
std::string describe(at::ScalarType type, at::IntArrayRef shape);
inline std::string describe(const at::Tensor& tensor) {
  return describe(tensor.scalar_type(), tensor.sizes());
}

}  // namespace fatwood::storage
