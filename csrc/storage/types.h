// Reads the names that files give to tensors' types. An unknown one is a FormatError.
#pragma once

#include "csrc/base/types.h"

namespace fatwood::storage {

Type type_named(std::string_view name);      // Such as "float32".
Type type_with_code(std::string_view code);  // Such as "F32".

}  // namespace fatwood::storage
