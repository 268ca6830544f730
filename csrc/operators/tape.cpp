#include "csrc/operators/tape.h"

#include <ATen/core/dispatch/Dispatcher.h>

#include <algorithm>

#include "csrc/libtorch/autograd.h"

namespace fatwood::operators {
namespace {

using at::Tensor;
using torch::jit::Stack;

struct Tape {
  Tensors inputs, leaves, outputs;
};

void release(void* tape) { delete static_cast<Tape*>(tape); }

template <typename Change>
Stack with_tensors_changed(Arguments arguments, Change change) {
  Stack changed = arguments.vec();
  for (c10::IValue& argument : changed) {
    if (argument.isTensor()) {
      argument = change(argument.toTensor());
    } else if (argument.isTensorList()) {
      Tensors tensors = argument.toTensorVector();
      std::ranges::transform(tensors, tensors.begin(), change);
      argument = tensors;
    }
  }
  return changed;
}

// The last argument is `differentiated`.
std::unique_ptr<Tape> record(Function function, Arguments arguments) {
  const c10::List<bool> flags = arguments.back().toBoolList();
  auto tape = std::make_unique<Tape>();
  tape->outputs = function(with_tensors_changed(arguments, [&](const Tensor& tensor) {
    const size_t index = tape->inputs.size();
    const Tensor leaf = libtorch::leaf_of(tensor, index < flags.size() && flags[index]);
    tape->inputs.push_back(tensor.tensor_data());
    return leaf.requires_grad() ? tape->leaves.emplace_back(leaf) : leaf;
  }));
  return tape;
}

// Not so if the tensors were moved in between, as when they go to other ranks.
bool is_of(const Tape& tape, Arguments arguments) {
  Tensors inputs;
  with_tensors_changed(arguments, [&](const Tensor& input) { return inputs.emplace_back(input); });
  return std::ranges::equal(tape.inputs, inputs, [](const Tensor& a, const Tensor& b) {
    return a.const_data_ptr() == b.const_data_ptr() && a.sizes() == b.sizes() &&
           a.strides() == b.strides();
  });
}

struct Forward final : c10::OperatorKernel {
  explicit Forward(Function given) : function(given) {}

  void operator()(const c10::OperatorHandle& op, c10::DispatchKeySet, Stack* stack) const {
    const Arguments arguments = torch::jit::last(*stack, op.schema().arguments().size());
    const Tensor holder = arguments[0].toTensor().new_empty(0, at::kByte);
    Tensors results;
    if (arguments.back().toListRef().empty()) {
      results = function(arguments);
    } else {
      const libtorch::WithAutograd recording;
      std::unique_ptr<Tape> tape = record(function, arguments);
      for (const Tensor& output : tape->outputs) {  // The model may change what autograd saved.
        results.push_back(output.detach().clone());
      }
      holder.storage().set_data_ptr_noswap({nullptr, tape.release(), &release, holder.device()});
    }
    torch::jit::drop(*stack, arguments.size());
    for (const Tensor& result : results) {
      stack->emplace_back(result.contiguous());
    }
    stack->emplace_back(holder);
  }

  Function function;
};

struct Backward final : c10::OperatorKernel {
  explicit Backward(Function given) : function(given) {}

  void operator()(const c10::OperatorHandle& op, c10::DispatchKeySet, Stack* stack) const {
    const Arguments all = torch::jit::last(*stack, op.schema().arguments().size());
    const libtorch::WithAutograd recording;
    const Tape* tape = all[1].toTensor().storage().data_ptr().cast_context<Tape>(&release);
    std::unique_ptr<Tape> again;
    if (!tape || !is_of(*tape, all.slice(2))) {
      again = record(function, all.slice(2));
      tape = again.get();
    }
    Tensors seeds;
    std::ranges::transform(all[0].toListRef(), std::back_inserter(seeds), tensor_or_none);
    TORCH_CHECK_VALUE(seeds.size() == tape->outputs.size(), "It takes ", tape->outputs.size(),
                      " gradients, and is given ", seeds.size(), ".");
    const Tensors gradients = libtorch::gradients_of(tape->outputs, seeds, tape->leaves);
    torch::jit::drop(*stack, all.size());
    stack->emplace_back(gradients);
  }

  Function function;
};

template <typename Kernel>
void define(torch::Library& library, const std::string& name, const std::string& signature,
            Function function) {
  library.def((name + signature).c_str());
  library.impl(name.c_str(), torch::dispatch(c10::DispatchKey::CompositeExplicitAutograd,
                                             torch::CppFunction::makeFromBoxedFunctor(
                                                 std::make_unique<Kernel>(function))));
}

}  // namespace

void define_taped(torch::Library& library, const std::string& name, const std::string& arguments,
                  const std::string& results, Function function) {
  const std::string rest = arguments + ", bool[] differentiated) -> ";
  define<Forward>(library, name, "(" + rest + "(" + results + ", Tensor tape)", function);
  define<Backward>(library, name + "_backward",
                   "(Tensor?[] gradients, Tensor tape, " + rest + "Tensor[]", function);
}

}  // namespace fatwood::operators
