#include "csrc/executor/step.h"

#include <forward_list>

#include "csrc/base/copy.h"
#include "csrc/base/host.h"
#include "csrc/executor/portable.h"
#include "csrc/fusion/cpu.h"
#include "csrc/profiler/sites.h"

namespace fatwood::executor {
namespace {

using program::Binding;
using program::Slot;
using Form = Binding::Form;

void flatten(const std::vector<Binding>& bindings, std::vector<const Binding*>& out) {
  for (const Binding& binding : bindings) {
    binding.form == Form::kList ? flatten(binding.items, out) : out.push_back(&binding);
  }
}

class StepCall final : public program::ProvidedCall {
 public:
  StepCall(const program::Node& node, std::span<const Binding* const> results, Workspace& workspace,
           bool may_decline)
      : ProvidedCall({workspace.arguments.data(), node.arguments.size()}, may_decline),
        op_(*node.op),
        results_(results),
        workspace_(workspace) {}

  size_t result_count() const override { return results_.size(); }

  bool wants(size_t index) const override {
    return index < results_.size() && results_[index]->form != Form::kUnused;
  }

  const Tensor& make(size_t index, Ints sizes, Type type, Ints strides) override {
    if (!wants(index)) {
      return unwanted_.emplace_front(empty(sizes, type, strides));
    }
    const Binding& binding = result(index, Form::kTensor);
    return bind_sizes(binding, workspace_.make(binding.slot, sizes, strides, type));
  }

  void give(size_t index, Tensor tensor) override {
    if (wants(index)) {
      const Binding& binding = result(index, Form::kTensor);
      // The plan trusts what ops say. One that returns its argument all the same gets a copy.
      const bool outlives = op_.viewed.empty() && workspace_.holds(tensor);
      Tensor& value = workspace_.frame.values[binding.slot];
      bind_sizes(binding, value = outlives ? clone_as_laid_out(tensor) : std::move(tensor));
    }
  }

  void give(size_t index, Scalar number) override {
    if (wants(index)) {
      workspace_.frame.symbols[result(index, Form::kSymbol).slot] = number;
    }
  }

  uint64_t random_key() override { return random() ? random()->next_key() : host().random_bits(); }
  Random* random() override { return workspace_.is_seeded ? &workspace_.random : nullptr; }

  void replace(const Tensor& argument, Tensor changed) override {
    workspace_.frame.values[&argument - workspace_.frame.values.data()] = std::move(changed);
  }

 private:
  const Binding& result(size_t index, Form form) const {
    FATWOOD_CHECK_TYPE(results_[index]->form == form, "It gives another kind of result than the ",
                       "program expects.");
    return *results_[index];
  }

  const Tensor& bind_sizes(const Binding& binding, const Tensor& tensor) {
    for (size_t i = 0; i < binding.shape.size(); ++i) {
      if (binding.shape[i].binds) {
        workspace_.frame.symbols[*binding.shape[i].size.symbol()] = tensor.size(i);
      }
    }
    return tensor;
  }

  const program::Operator& op_;
  std::span<const Binding* const> results_;
  Workspace& workspace_;
  std::forward_list<Tensor> unwanted_;
};

}  // namespace

Step::Step(const program::Graph& graph, const program::Node& given, Device device) : node(given) {
  if (!node.op) {
    return;
  }
  span = "node " + node.op->name;
  origin = profiler::origin_of(node.op->name, node.module, node.source);
  read = node.values_read();
  flatten(node.results, results_);
  for (const program::Operand& argument : node.arguments) {
    room_ += 1 + argument.room();
  }

  const kernels::Row* const row = device.is_cpu() ? core_kernel_for(graph, node) : nullptr;
  if (!node.provided || (graph.portable && device.is_cpu())) {
    if (!row) {
      throw files::FormatError(why_not_portable(graph, node) + " Export the model with " +
                               "portable=True, or load it with libfatwood.so.");
    }
    core_ = row;
    return;
  }
  const bool is_direct = device.is_cpu() && graph.direct;
  core_ = is_direct && row && row->rank == kernels::Rank::kFirst ? row : nullptr;
  provided_ =
      node.provided->kernel_for(node, {device, graph.kind == program::Kind::kTraining, is_direct});
}

bool Step::follows_plan() const {
  return (core_ || (provided_ && provided_->makes_results())) && node.op->viewed.empty();
}

void Step::run(Workspace& workspace) const {
  workspace.arguments.resize(std::max(workspace.arguments.size(), room_));
  kernels::Argument* argument = workspace.arguments.data();
  kernels::Argument* spare = argument + node.arguments.size();
  for (const program::Operand& operand : node.arguments) {
    *argument++ = operand.evaluate(workspace.frame, spare);
  }
  StepCall call(node, results_, workspace, provided_ != nullptr);
  if (core_ && takes(*core_, call.arguments()) &&
      (node.code ? fusion::run_call(*node.code, call) : core_->kernel(call))) {
    return;
  }
  FATWOOD_CHECK_TYPE(provided_, "The core's kernel does not take these tensors.");
  provided_->run(call);
}

}  // namespace fatwood::executor
