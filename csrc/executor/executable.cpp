#include "csrc/executor/executable.h"

#include <c10/core/DeviceGuard.h>

#include <algorithm>
#include <unordered_set>

#include "csrc/executor/inputs.h"
#include "csrc/executor/random.h"
#include "csrc/profiler/span.h"
#include "csrc/storage/types.h"

namespace fatwood::executor {
namespace {

using program::Binding;
using program::Frame;
using program::Node;
using program::Slot;
using Form = Binding::Form;

std::string place_of(const Node& node) {
  return node.source.empty() ? "" : " (" + node.source + ")";
}

// Tracing assumes that sizes are at least 2. Below that, an op such as squeeze gives another shape.
void check_shape(const Binding& binding, const at::Tensor& tensor, const Frame& frame) {
  std::vector<int64_t> expected;
  for (const program::Dimension& dimension : binding.shape) {
    expected.push_back(dimension.size.evaluate(frame.symbols).toLong());
  }
  TORCH_CHECK_VALUE(tensor.sizes() == expected, "With a size of 0 or 1, the model makes a tensor ",
                    "of shape ", tensor.sizes(), " where the program has ",
                    at::IntArrayRef(expected), ". Export it for that size alone, or name the ",
                    "dimensions that it squeezes.");
}

void store(const Binding& binding, c10::IValue&& result, Frame& frame, bool checks_shape) {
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
        store(binding.items[i], c10::IValue(list.get(i)), frame, checks_shape);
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
      if (checks_shape) {
        check_shape(binding, tensor, frame);
      }
  }
}

void call(const Node& node, Adapter adapter, Frame& frame, torch::jit::Stack& stack,
          const std::optional<at::Generator>& generator) {
  const program::Operator& op = *node.op;
  stack.clear();
  for (const program::Operand& argument : node.arguments) {
    stack.push_back(argument.evaluate(frame));
  }
  std::optional<GeneratorLoan> loan;
  if (generator && op.generator) {
    stack[*op.generator] = *generator;
  } else if (generator && op.is_random) {
    loan.emplace(*generator);
  }
  adapter ? adapter(op.handle, stack) : op.handle.callBoxed(stack);
  TORCH_CHECK(stack.size() == node.results.size(), "The op's schema has changed since the load.");

  for (size_t i = 0; i < stack.size(); ++i) {
    store(node.results[i], std::move(stack[i]), frame, op.squeezes);
  }
  stack.clear();
}

// The inputs that a stage changes, directly or through a view.
std::vector<Slot> inputs_written(const program::Stage& stage) {
  std::unordered_set<Slot> written;
  for (auto node = stage.nodes.rbegin(); node != stage.nodes.rend(); ++node) {
    if (node->op) {
      const auto is_written = [&](Slot value) { return written.contains(value); };
      const bool is_base = std::ranges::any_of(node->values_defined(), is_written);
      for (const Slot value : node->values_of(is_base ? node->op->viewed : node->op->written)) {
        written.insert(value);
      }
    }
  }
  std::vector<Slot> inputs;
  for (const program::Input& input : stage.inputs) {
    if (input.form == Form::kTensor && written.contains(input.slot)) {
      inputs.push_back(input.slot);
    }
  }
  return inputs;
}

}  // namespace

Executable::Executable(std::shared_ptr<const program::Graph> graph, c10::Device device)
    : graph_(std::move(graph)), device_(device) {
  const bool has_backward = graph_->kind == program::Kind::kTraining;
  for (const program::Stage& stage : graph_->stages) {
    Schedule& schedule = schedules_.emplace_back();
    schedule.written_inputs = inputs_written(stage);
    schedule.steps.reserve(stage.nodes.size());
    for (const Node& node : stage.nodes) {
      Step& step = schedule.steps.emplace_back();
      step.node = &node;
      if (node.op) {
        step.adapter = adapter_for(*node.op, device.type(), has_backward);
        if (!step.adapter) {
          node.op->check_runs_on(device.type());
        }
        step.span = "node " + node.op->name;
        is_random_ |= node.op->is_random;
      }
    }
  }
  plan_releases();
}

void Executable::plan_releases() {
  std::vector<bool> used_later(graph_->value_count);
  const auto note_use = [&](Slot value, std::vector<Slot>& released) {
    if (!used_later[value]) {
      used_later[value] = true;
      released.push_back(value);
    }
  };
  for (size_t i = schedules_.size(); i-- > 0;) {
    Schedule& schedule = schedules_[i];
    for (const program::Output& output : graph_->stages[i].outputs) {
      note_use(output.value, schedule.released);
    }
    for (auto step = schedule.steps.rbegin(); step != schedule.steps.rend(); ++step) {
      for (const auto& values : {step->node->values_read(), step->node->values_defined()}) {
        for (const Slot value : values) {
          note_use(value, step->released);
        }
      }
    }
  }
}

Frame Executable::start(const std::vector<at::Tensor>& weights) const {
  Frame frame{device_, std::vector<at::Tensor>(graph_->value_count),
              std::vector<c10::Scalar>(graph_->symbols.size())};
  for (size_t i = 0; i < weights.size(); ++i) {
    frame.values[graph_->weights[i].value] = weights[i];
  }
  return frame;
}

void Executable::check_guard(const Node& node, const Frame& frame) const {
  if (!node.condition.evaluate(frame.symbols).toBool()) {
    std::vector<Slot> symbols;
    node.condition.list_symbols(symbols);
    C10_THROW_ERROR(ValueError,
                    "The program holds only for " + node.condition_text + place_of(node) +
                        ", and this call has " + show_symbols(*graph_, symbols, frame) +
                        ". Change the inputs, or export the model with such an example.");
  }
}

std::vector<at::Tensor> Executable::run(size_t stage, Frame& frame,
                                        c10::ArrayRef<c10::IValue> inputs,
                                        const std::optional<at::Generator>& generator) const {
  const Schedule& schedule = schedules_[stage];
  bind_inputs(*graph_, graph_->stages[stage], inputs, frame);
  for (const Slot input : schedule.written_inputs) {
    if (!frame.values[input].is_inference()) {  // Tells autograd, which the ops themselves skip.
      frame.values[input].unsafeGetTensorImpl()->bump_version();
    }
  }

  const PlainDispatch plain;
  const c10::OptionalDeviceGuard on_device(device_.is_cpu() ? std::nullopt
                                                            : std::optional(device_));
  torch::jit::Stack stack;
  for (const Step& step : schedule.steps) {
    const Node& node = *step.node;
    if (!node.op) {
      check_guard(node, frame);
      continue;
    }
    const profiler::Scope span(step.span);
    try {
      call(node, step.adapter, frame, stack, generator);
    } catch (c10::Error& error) {
      error.add_context("in " + node.op->name + place_of(node));
      throw;
    }
    for (const Slot value : step.released) {
      frame.values[value].reset();
    }
  }

  std::vector<at::Tensor> outputs;
  outputs.reserve(graph_->stages[stage].outputs.size());
  for (const program::Output& output : graph_->stages[stage].outputs) {
    outputs.push_back(frame.values[output.value]);
  }
  for (const Slot value : schedule.released) {
    frame.values[value].reset();
  }
  return outputs;
}

}  // namespace fatwood::executor
