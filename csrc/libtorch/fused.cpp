// The fused ops, for torch's dispatcher.
#include "csrc/libtorch/fused.h"

#include <ATen/ops/empty_strided.h>
#include <torch/library.h>

#include "csrc/fusion/cpu.h"

namespace fatwood::libtorch {
namespace {

void run(const FusedCall& call, c10::ArrayRef<double> scalars, at::TensorList outputs) {
  SmallVector<void*, 4> places;
  for (const at::Tensor& output : outputs) {
    places.push_back(output.mutable_data_ptr());
  }
  with_torch_errors([&] { run_on_cpu(call.code(), call.layout(), scalars, places); });
}

std::vector<at::Tensor> fused(at::TensorList inputs, c10::ArrayRef<double> scalars,
                              std::string_view text) {
  const FusedCall call({}, inputs, scalars.size(), text);
  std::vector<at::Tensor> outputs = call.new_outputs();
  run(call, scalars, outputs);
  return outputs;
}

void fused_in_place(at::TensorList targets, at::TensorList others, c10::ArrayRef<double> scalars,
                    std::string_view text) {
  TORCH_CHECK_VALUE(!targets.empty(), "fatwood::fused_ needs a target for each store.");
  run(FusedCall(targets, others, scalars.size(), text), scalars, targets);
}

}  // namespace

FusedCall::FusedCall(at::TensorList targets, at::TensorList others, size_t scalars,
                     std::string_view text)
    : code_(fusion::code_for(text)), inputs_(from_torch(targets)) {
  for (const at::Tensor& other : others) {
    if (inputs_.emplace_back(from_torch(other)).form() == Tensor::Form::kLazy) {
      inputs_.back() = from_torch(other.clone());
    }
  }
  SmallVector<const Tensor*, 8> pointers;
  for (const Tensor& input : inputs_) {
    pointers.push_back(&input);
  }
  with_torch_errors([&] { layout_.emplace(*code_, pointers, scalars, targets.size()); });
}

std::vector<at::Tensor> FusedCall::new_outputs() const {
  std::vector<at::Tensor> outputs;
  for (const fusion::Code::Store& store : code_->stores) {
    outputs.push_back(
        at::empty_strided(to_torch(Ints(layout_->sizes)), to_torch(Ints(layout_->strides)),
                          at::dtype(to_torch(store.type)).device(to_torch(inputs_[0].device()))));
  }
  return outputs;
}

TORCH_LIBRARY_FRAGMENT(fatwood, m) {
  m.def("fused(Tensor[] inputs, float[] scalars, str code) -> Tensor[]");
  m.def("fused_(Tensor(a!)[] targets, Tensor[] inputs, float[] scalars, str code) -> ()");
  m.impl("fused", c10::DispatchKey::CPU, &fused);
  m.impl("fused_", c10::DispatchKey::CPU, &fused_in_place);
}

}  // namespace fatwood::libtorch
