#pragma once

#include <ATen/core/Tensor.h>

#include <optional>

namespace fatwood::comm {

// Copies between the devices of one process. This class is the default, which has only the CPU.
class Copier {
 public:
  virtual ~Copier() = default;

  // A contiguous copy, which may be used on its device's current stream. With `stream`, which is
  // one of that device's, the copy does not wait for the work on the current one.
  virtual at::Tensor copy(const at::Tensor& tensor, c10::Device device,
                          std::optional<c10::Stream> stream = {}) const;
};

const Copier& copier();

// Safe to call from a static initialiser. `copier` must never be destroyed.
void register_copier(const Copier* copier);

}  // namespace fatwood::comm
