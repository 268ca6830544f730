#pragma once

#include "csrc/fusion/layout.h"
#include "csrc/kernels/kernel.h"

namespace fatwood::fusion {

// `outputs` has the memory for each store.
void run_on_cpu(const Code& code, const Layout& layout, std::span<const double> scalars,
                std::span<void* const> outputs);

// The kernel of fatwood::fused and fatwood::fused_, for a caller that has parsed the code. Unlike
// other kernels, it may be given a result in the memory of an input.
bool run_call(const Code& code, kernels::Call& call);

// Such a call, with its results made and not yet computed.
class Job final : public kernels::Epilogue {
 public:
  Job(const Code& code, kernels::Call& call);

  void run_whole() const;

  // Whether it can be the epilogue of a kernel that makes `result`, and uses `others` meanwhile.
  bool follow(const Tensor& result, std::span<const Tensor* const> others);

  void run(const void* first, int64_t rows, int64_t columns, int64_t pitch) const override;

 private:
  const Code& code_;
  Layout layout_;
  SmallVector<double, 8> scalars_;
  SmallVector<void*, 4> outputs_;
  const char* followed_ = nullptr;
  int64_t element_bytes_ = 0;
  bool is_one_loop_ = false;  // Such as an activation, which needs no tiles.
};

}  // namespace fatwood::fusion
