#include "csrc/executor/step.h"

#include "csrc/executor/random.h"
#include "csrc/fusion/cpu.h"
#include "csrc/profiler/sites.h"

namespace fatwood::executor {
namespace {

using program::Binding;
using program::Frame;
using program::Slot;
using Form = Binding::Form;

void store(const Binding& binding, c10::IValue&& result, Frame& frame) {
  switch (binding.form) {
    case Form::kUnused:
      return;
    case Form::kSymbol:
      frame.symbols[binding.slot] = result.toScalar();
      return;
    case Form::kList: {
      const c10::impl::GenericList list = std::move(result).toList();
      TORCH_CHECK_VALUE(list.size() == binding.items.size(), "It returned ", list.size(),
                        " items, and the program expects ", binding.items.size(), ".");
      for (size_t i = 0; i < list.size(); ++i) {
        store(binding.items[i], c10::IValue(list.get(i)), frame);
      }
      return;
    }
    case Form::kTensor:
      at::Tensor& tensor = frame.values[binding.slot];
      tensor = result.isNone() ? at::Tensor() : std::move(result).toTensor();
      for (size_t i = 0; i < binding.shape.size(); ++i) {
        if (binding.shape[i].binds) {
          frame.symbols[*binding.shape[i].size.symbol()] = tensor.size(i);
        }
      }
  }
}

class PlannedResults final : public kernels::Results {
 public:
  PlannedResults(const std::vector<Binding>& bindings, Workspace& workspace)
      : bindings_(bindings), workspace_(workspace) {}

  bool wants(size_t index) const override { return bindings_[index].form == Form::kTensor; }

  const at::Tensor& make(size_t index, at::IntArrayRef sizes, at::ScalarType type,
                         at::IntArrayRef strides) override {
    return wants(index) ? workspace_.make(bindings_[index].slot, sizes, strides, type)
                        : unwanted_.emplace_back(allocate(sizes, strides, type));
  }

  const at::Tensor& separate(size_t index) override {
    at::Tensor& tensor = workspace_.frame.values[bindings_[index].slot];
    return tensor = allocate(tensor.sizes(), tensor.strides(), tensor.scalar_type());
  }

 private:
  const std::vector<Binding>& bindings_;
  Workspace& workspace_;
  std::vector<at::Tensor> unwanted_;
};

}  // namespace

std::string place_of(const program::Node& node) {
  return node.source.empty() ? "" : " (" + node.source + ")";
}

Step::Step(const program::Graph& graph, const program::Node& given, c10::DeviceType device)
    : node(given) {
  if (!node.op) {
    return;
  }
  span = "node " + node.op->name;
  origin = profiler::origin_of(node.op->name, node.module, node.source);
  read = node.values_read();
  adapter_ = adapter_for(*node.op, device, graph.kind == program::Kind::kTraining);
  if (!adapter_) {
    node.op->check_runs_on(device);
  }
  std::vector<Slot> bound;
  for (const Binding& result : node.results) {
    result.list_bound_symbols(bound);
  }
  if (device == c10::kCPU && graph.direct && bound.empty()) {
    kernel_ = kernels::kernel_named(node.op->kernel);
    code_ = node.op->name == "fatwood::fused" ? node.code : nullptr;
  }
}

void Step::consider_repeating(const Planner& planner) {
  const bool is_view = node.op && node.op->name.starts_with("aten::") && !node.op->is_random &&
                       node.op->viewed == std::vector<size_t>{0} && node.op->written.empty() &&
                       node.results.size() == 1 && node.results[0].form == Form::kTensor;
  if (!is_view || !planner.is_private(node.results[0].slot)) {
    return;
  }
  std::vector<Slot> symbols;
  node.results[0].list_used_symbols(symbols);
  for (const program::Operand& argument : node.arguments) {
    argument.list_symbols(symbols);
  }
  if (const auto values = node.values_read(); values.size() == 1 && planner.are_planned(symbols)) {
    base_ = values[0];
  }
}

void Step::run(Workspace& workspace, const std::optional<at::Generator>& generator) const {
  const std::vector<at::Tensor>& values = workspace.frame.values;
  if (base_ && workspace.repeat_view(node.results[0].slot, values[*base_])) {
    return;
  }
  for (const program::Operand& argument : node.arguments) {
    workspace.stack.push_back(argument.evaluate(workspace.frame));
  }
  if (!run_directly(workspace)) {
    dispatch(workspace, generator);
  }
  workspace.stack.clear();
  if (base_) {
    workspace.remember_view(node.results[0].slot, values[*base_]);
  }
}

bool Step::run_directly(Workspace& workspace) const {
  PlannedResults results(code_ ? node.results[0].items : node.results, workspace);
  if (code_) {
    fusion::run_on_cpu(*code_, workspace.stack, results);
    return true;
  }
  return kernel_ && kernel_(workspace.stack, results);
}

void Step::dispatch(Workspace& workspace, const std::optional<at::Generator>& generator) const {
  const program::Operator& op = *node.op;
  torch::jit::Stack& stack = workspace.stack;
  std::optional<GeneratorLoan> loan;
  if (generator && op.generator) {
    stack[*op.generator] = *generator;
  } else if (generator && op.is_random) {
    loan.emplace(*generator);
  }
  adapter_ ? adapter_(op.handle, stack) : op.handle.callBoxed(stack);
  TORCH_CHECK(stack.size() == node.results.size(), "The op's schema has changed since the load.");
  for (size_t i = 0; i < stack.size(); ++i) {
    // The plan trusts schemas. An op that returns its argument all the same must not outlive it.
    if (op.viewed.empty() && stack[i].isTensor() && workspace.holds(stack[i].toTensor())) {
      stack[i] = stack[i].toTensor().clone();
    }
    store(node.results[i], std::move(stack[i]), workspace.frame);
  }
}

}  // namespace fatwood::executor
