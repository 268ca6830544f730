#include "csrc/kernels/argument.h"

namespace fatwood::kernels {

Sizes Argument::integers() const {
  Sizes numbers;
  for (const Argument& item : items()) {
    numbers.push_back(item.integer());
  }
  return numbers;
}

void Argument::refuse(Kind wanted) const {
  constexpr const char* kNames[] = {"none", "a tensor", "a number", "a list",
                                    "text", "a type",   "a device", "a complex number"};
  fail<TypeError>({"An argument is ", kNames[static_cast<size_t>(kind_)], ", and must be ",
                   kNames[static_cast<size_t>(wanted)], "."});
}

}  // namespace fatwood::kernels
