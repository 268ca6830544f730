#include "csrc/executor/executable.h"

#include <algorithm>
#include <unordered_set>

#include "csrc/base/threads.h"
#include "csrc/executor/errors.h"
#include "csrc/executor/inputs.h"
#include "csrc/executor/shapes.h"
#include "csrc/profiler/span.h"

namespace fatwood::executor {
namespace {

using program::Binding;
using program::Frame;
using program::Node;
using program::Slot;
using Form = Binding::Form;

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

// In the profiler's form.
SmallVector<int64_t, 32> shapes_of(const std::vector<Slot>& values, const Frame& frame) {
  SmallVector<int64_t, 32> words;
  for (const Slot value : values) {
    const Tensor& tensor = frame.values[value];
    const Ints sizes = tensor.defined() ? tensor.sizes() : Ints();
    words.push_back(std::ssize(sizes));
    words.append(sizes);
  }
  return words;
}

// The ops themselves skip torch's autograd, which counts the writes to each tensor.
void note_writes(const std::vector<Slot>& written, const Frame& frame) {
  for (const Slot input : written) {
    frame.values[input].memory()->note_write();
  }
}

// A condition that divides by zero or overflows is outside the sizes that the graph was made for.
bool holds(const Node& guard, const Frame& frame) {
  try {
    return guard.condition.evaluate(frame.symbols).boolean();
  } catch (const ValueError&) {
    return false;
  }
}

}  // namespace

Executable::Executable(std::shared_ptr<const program::Graph> graph, Device device)
    : graph_(std::move(graph)), device_(device) {
  const program::Effects effects(*graph_);
  assumed_apart_ = assumed_apart(*graph_, effects);
  std::unordered_set<const Node*> planned;
  const bool is_direct = device.is_cpu() && graph_->direct;
  const Layouts layouts(*graph_);
  for (const program::Stage& stage : graph_->stages) {
    const bool is_first = schedules_.empty();
    Schedule& schedule = schedules_.emplace_back();
    schedule.written_inputs = inputs_written(stage);
    schedule.steps.reserve(stage.nodes.size());
    for (const Node& node : stage.nodes) {
      if (is_first && !node.op && graph_->follows_from_inputs(node.condition)) {
        input_guards_.push_back(&node);
        continue;
      }
      const Freedom freedom = is_direct ? layouts.freedom_of(node) : Freedom::kNone;
      if (schedule.steps.emplace_back(*graph_, node, device, freedom).follows_plan()) {
        planned.insert(&node);
      }
      if (is_first && &node < stage.nodes.data() + effects.first_lasting()) {
        schedule.first_lasting = schedule.steps.size();
      }
      is_random_ |= node.op && node.op->is_random;
    }
    for (size_t i = 0; is_direct && i < schedule.steps.size(); ++i) {
      schedule.steps[i].find_epilogue(std::span(schedule.steps).subspan(i + 1));
    }
  }
  plan_releases();
  if (is_direct) {
    planner_.emplace(*graph_, [&](const Node& node) { return planned.contains(&node); });
  }
}

bool Executable::writes_inputs() const {
  return std::ranges::any_of(
      schedules_, [](const Schedule& schedule) { return !schedule.written_inputs.empty(); });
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
    for (const Slot input : schedule.written_inputs) {  // Their writes are noted on the way.
      note_use(input, schedule.released);
    }
    for (auto step = schedule.steps.rbegin(); step != schedule.steps.rend(); ++step) {
      for (const auto& values : {step->node.values_read(), step->node.values_defined()}) {
        for (const Slot value : values) {
          note_use(value, step->released);
        }
      }
    }
  }
}

void Executable::check_guard(const Node& node, const Frame& frame) const {
  if (!holds(node, frame)) {
    std::vector<Slot> symbols;
    node.condition.list_symbols(symbols);
    throw GuardError("The program holds only for " + node.condition_text + place_of(node) +
                         ", and this call has " + show_symbols(*graph_, symbols, frame) + ".",
                     "Change the inputs, or export the model with such an example.");
  }
}

bool Executable::accepts(Inputs inputs) const {
  Frame frame{device_, {}, std::vector<Scalar>(graph_->input_symbols)};
  try {
    return inputs_fit(graph_->stages[0], inputs, frame) &&
           std::ranges::all_of(input_guards_,
                               [&](const Node* node) { return holds(*node, frame); });
  } catch (const ValueError&) {
    return false;
  }
}

void Executable::admit(Workspace& workspace) const {
  for (const Node* node : input_guards_) {
    check_guard(*node, workspace.frame);
  }
  for (const AssumedApart& pair : assumed_apart_) {
    check_apart(pair, workspace.frame);
  }
  // Shapes follow from the symbols, so those that have held once for these will hold again.
  workspace.checks_shapes = graph_->kind != program::Kind::kOptimizer &&
                            !std::ranges::equal(workspace.checked_symbols, workspace.frame.symbols,
                                                {}, {}, &Scalar::real);
  if (planner_) {
    workspace.follow(planner_->plan_for(workspace.frame));
  }
}

void Executable::run_steps(const Schedule& schedule, Workspace& workspace) const {
  const ThreadHold hold(device_.is_cpu());
  size_t index = 0, done_ahead = 0;
  try {
    for (; index < schedule.steps.size(); ++index) {
      if (index == schedule.first_lasting) {
        note_writes(schedule.written_inputs, workspace.frame);
      }
      const Step& step = schedule.steps[index];
      if (!step.node.op) {
        check_guard(step.node, workspace.frame);
        continue;
      }
      const profiler::Scope span(step.span, [&](const auto& begin) {
        begin({.shapes = shapes_of(step.read, workspace.frame), .origin = step.origin});
      });
      try {
        done_ahead = done_ahead ? done_ahead - 1 : step.run(workspace);
        if (graph_->keeps_to_plan) {
          for (const Slot value : step.node.values_defined()) {
            workspace.settle(value);
          }
        }
        if (workspace.checks_shapes || step.node.op->squeezes) {
          check_shapes(*graph_, step.node, workspace.frame);
        }
      } catch (Error& error) {
        error.add_context("in " + step.node.op->name + place_of(step.node));
        throw;
      }
      for (const Slot value : step.released) {
        workspace.frame.values[value].reset();
      }
    }
  } catch (const GuardError& error) {
    FATWOOD_CHECK_VALUE(index < schedule.first_lasting, error.what());
    throw;
  }
}

TensorList Executable::run(size_t stage, Workspace& workspace, Inputs inputs) const {
  bind_inputs(*graph_, graph_->stages[stage], inputs, workspace.frame);
  if (stage == 0) {
    admit(workspace);
  }
  const std::shared_ptr<void> on_device = device_.is_cpu() ? nullptr : host().enter(device_);
  run_steps(schedules_[stage], workspace);
  if (workspace.checks_shapes && stage + 1 == schedules_.size() &&
      graph_->input_symbols == graph_->symbols.size()) {
    workspace.checked_symbols.clear();
    for (const Scalar& symbol : workspace.frame.symbols) {
      workspace.checked_symbols.push_back(symbol.real());
    }
  }

  TensorList outputs;
  outputs.reserve(graph_->stages[stage].outputs.size());
  for (const program::Output& output : graph_->stages[stage].outputs) {
    workspace.turned.restore(output.value, workspace.frame);
    outputs.push_back(workspace.frame.values[output.value]);
  }
  for (const Slot value : schedules_[stage].released) {
    workspace.frame.values[value].reset();
  }
  for (Tensor& output : outputs) {
    output = workspace.hand_over(std::move(output));
  }
  return outputs;
}

}  // namespace fatwood::executor
