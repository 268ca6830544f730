// Runs any op through torch's dispatcher.
#include "csrc/program/provider.h"

#include <ATen/core/jit_type.h>

#include "csrc/libtorch/adapters.h"
#include "csrc/libtorch/arguments.h"
#include "csrc/libtorch/blas.h"
#include "csrc/libtorch/generators.h"
#include "csrc/libtorch/replays.h"
#include "csrc/libtorch/tensors.h"

namespace fatwood::libtorch {
namespace {

using program::Binding;
using program::Node;
using program::ProvidedCall;
using Form = Binding::Form;

bool fits(const Binding& binding, const c10::Type& type) {
  if (binding.form == Form::kUnused) {
    return true;
  }
  switch (type.kind()) {
    case c10::TypeKind::OptionalType:
      return fits(binding, *type.containedType(0));
    case c10::TypeKind::ListType:
      return binding.form == Form::kList &&
             std::ranges::all_of(binding.items, [&](const Binding& item) {
               return fits(item, *type.containedType(0));
             });
    default:
      return binding.form ==
             (type.kind() == c10::TypeKind::TensorType ? Form::kTensor : Form::kSymbol);
  }
}

// `index` counts the results through their lists.
void give(const Binding& binding, c10::IValue&& result, ProvidedCall& call, size_t& index) {
  switch (binding.form) {
    case Form::kUnused:
      ++index;
      return;
    case Form::kSymbol: {
      const c10::Scalar number = result.toScalar();
      return call.give(index++, number.isBoolean()         ? Scalar(number.toBool())
                                : number.isIntegral(false) ? Scalar(number.toLong())
                                                           : Scalar(number.toDouble()));
    }
    case Form::kList: {
      const c10::impl::GenericList list = std::move(result).toList();
      FATWOOD_CHECK_VALUE(list.size() == binding.items.size(), "It returned ", list.size(),
                          " items, and the program expects ", binding.items.size(), ".");
      for (size_t i = 0; i < list.size(); ++i) {
        give(binding.items[i], c10::IValue(list.get(i)), call, index);
      }
      return;
    }
    case Form::kTensor:
      call.give(index++, result.isNone() ? Tensor() : from_torch(std::move(result).toTensor()));
  }
}

class Dispatched final : public program::ProvidedKernel {
 public:
  Dispatched(const Schema& op, const std::vector<Parameter>& parameters, const Node& node,
             program::ProvidedNode::Use use)
      : op_(op),
        parameters_(parameters),
        node_(node),
        device_(to_torch(use.device)),
        adapter_(adapter_for(op, device_.type(), use.has_backward)),
        is_product_(use.is_direct && is_product(op.name)) {
    if (!adapter_) {
      op.check_runs_on(device_.type());
    }
    for (size_t i = 0; i < parameters.size(); ++i) {
      if (op.schema.arguments()[i].is_out() && parameters[i].index()) {
        outs_.push_back(i);
      }
    }
  }

  bool makes_results() const override { return is_product_; }

  void run(ProvidedCall& call) const override {
    const PlainDispatch plain;
    try {
      if (!is_product_ || !multiply_by_blas(call)) {
        dispatch(call);
      }
    } catch (c10::Error& error) {
      error.add_context("in " + op_.name + place_of(node_));
      throw;
    }
  }

 private:
  void dispatch(ProvidedCall& call) const {
    torch::jit::Stack stack;
    stack.reserve(parameters_.size());
    for (const Parameter& parameter : parameters_) {
      stack.push_back(parameter.value_in(call));
    }
    std::vector<c10::IValue> outs;
    for (const size_t place : outs_) {
      outs.push_back(stack[place]);
    }
    std::optional<GeneratorLoan> loan;
    if (Random* const random = op_.is_random ? call.random() : nullptr) {
      at::Generator generator = generator_of(*random, device_);
      op_.generator ? void(stack[*op_.generator] = generator) : void(loan.emplace(generator));
    }
    adapter_ ? adapter_(op_.handle, stack) : op_.handle.callBoxed(stack);
    FATWOOD_CHECK(stack.size() == node_.results.size(),
                  "The op's schema has changed since the load.");
    // Torch resizes an `out=` argument that is empty.
    for (size_t i = 0; i < outs.size(); ++i) {
      const kernels::Argument& given = call[*parameters_[outs_[i]].index()];
      if (given.is_tensor() && given.tensor().sizes() != Ints(outs[i].toTensor().sizes())) {
        call.replace(given.tensor(), from_torch(outs[i].toTensor()));
      }
    }
    size_t index = 0;
    for (size_t i = 0; i < stack.size(); ++i) {
      give(node_.results[i], std::move(stack[i]), call, index);
    }
  }

  const Schema& op_;
  const std::vector<Parameter>& parameters_;
  const Node& node_;
  c10::Device device_;
  Adapter adapter_;
  bool is_product_;
  std::vector<size_t> outs_;
};

class TorchNode final : public program::ProvidedNode {
 public:
  TorchNode(const Schema& op, const Node& node)
      : op_(op), parameters_(parameters_of(op.schema, node)) {
    const auto has_type = [](const Binding& result, const c10::Argument& returned) {
      return fits(result, *returned.type());
    };
    if (!std::ranges::equal(node.results, op.schema.returns(), has_type)) {
      throw files::FormatError("Its results are not those of the op.");
    }
  }

  std::unique_ptr<program::ProvidedKernel> kernel_for(const Node& node, Use use) const override {
    return std::make_unique<Dispatched>(op_, parameters_, node, use);
  }

 private:
  const Schema& op_;
  std::vector<Parameter> parameters_;
};

class TorchOp final : public program::ProvidedOp {
 public:
  explicit TorchOp(const std::string& name) : schema_(name) {}

  storage::Json describe() const override { return schema_.describe(); }

  std::shared_ptr<const program::ProvidedNode> check(const Node& node) const override {
    return std::make_shared<TorchNode>(schema_, node);
  }

 private:
  Schema schema_;
};

class Torch final : public program::Provider {
 public:
  std::shared_ptr<const program::ProvidedOp> find(const std::string& op) const override {
    return std::make_shared<TorchOp>(op);
  }

  std::unique_ptr<program::Replays> make_replays(Device gpu) const override {
    return libtorch::make_replays(gpu);
  }
};

[[maybe_unused]] const bool installed = (program::install_provider(new Torch), true);

}  // namespace
}  // namespace fatwood::libtorch
