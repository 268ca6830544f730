#pragma once

#include "csrc/fusion/layout.h"
#include "csrc/libtorch/tensors.h"

namespace fatwood::libtorch {

// A call of fatwood::fused or fatwood::fused_ that has come through the dispatcher, checked.
class FusedCall {
 public:
  FusedCall(at::TensorList targets, at::TensorList others, size_t scalars, std::string_view text);
  FusedCall(const FusedCall&) = delete;

  const fusion::Code& code() const { return *code_; }
  const fusion::Layout& layout() const { return *layout_; }

  // For its stores, where its first input is.
  std::vector<at::Tensor> new_outputs() const;

 private:
  std::shared_ptr<const fusion::Code> code_;
  TensorList inputs_;
  std::optional<fusion::Layout> layout_;
};

}  // namespace fatwood::libtorch
