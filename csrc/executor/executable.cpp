#include "csrc/executor/executable.h"

#include <c10/core/DeviceGuard.h>

#include <algorithm>
#include <unordered_set>

#include "csrc/executor/inputs.h"
#include "csrc/profiler/span.h"
#include "csrc/storage/types.h"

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

}  // namespace

Executable::Executable(std::shared_ptr<const program::Graph> graph, c10::Device device)
    : graph_(std::move(graph)), device_(device) {
  std::unordered_set<const Node*> direct;
  for (const program::Stage& stage : graph_->stages) {
    Schedule& schedule = schedules_.emplace_back();
    schedule.written_inputs = inputs_written(stage);
    schedule.steps.reserve(stage.nodes.size());
    for (const Node& node : stage.nodes) {
      if (schedule.steps.emplace_back(*graph_, node, device.type()).is_direct()) {
        direct.insert(&node);
      }
      is_random_ |= node.op && node.op->is_random;
    }
  }
  plan_releases();
  if (device.is_cpu() && graph_->direct) {
    planner_.emplace(*graph_, [&](const Node& node) { return direct.contains(&node); });
    for (Schedule& schedule : schedules_) {
      for (Step& step : schedule.steps) {
        step.consider_repeating(*planner_);
      }
    }
  }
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
      for (const auto& values : {step->node.values_read(), step->node.values_defined()}) {
        for (const Slot value : values) {
          note_use(value, step->released);
        }
      }
    }
  }
}

Executable::Run Executable::start(const std::vector<at::Tensor>& weights) const {
  Run run(nullptr, {this});
  if (const std::lock_guard lock(mutex_); !idle_.empty()) {
    run.reset(idle_.back().release());
    idle_.pop_back();
  }
  if (!run) {
    run.reset(new Workspace(*graph_, device_));
  }
  for (size_t i = 0; i < weights.size(); ++i) {
    run->frame.values[graph_->weights[i].value] = weights[i];
  }
  return run;
}

void Executable::Finish::operator()(Workspace* workspace) const {
  workspace->stack.clear();
  for (Slot value = 0; value < workspace->frame.values.size(); ++value) {
    if (workspace->frame.values[value].defined()) {
      workspace->release(value);
    }
  }
  const std::lock_guard lock(owner->mutex_);
  owner->idle_.emplace_back(workspace);
}

void Executable::check_replayable() const {
  TORCH_CHECK_VALUE(device_.is_cuda(), "A CUDA graph needs a CUDA device, and this is ", device_,
                    ".");
  for (const Schedule& schedule : schedules_) {
    TORCH_CHECK_VALUE(schedule.written_inputs.empty(),
                      "The model changes an input in place, and a ",
                      "CUDA graph works on copies. Clone the input in the model.");
    for (const Step& step : schedule.steps) {
      std::vector<Slot> symbols;
      for (const Binding& result : step.node.results) {
        result.list_bound_symbols(symbols);
      }
      TORCH_CHECK_VALUE(symbols.empty(), step.node.op->name, place_of(step.node), " brings a ",
                        "value to the host, which a CUDA graph cannot do. Run it without one.");
    }
  }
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

bool Executable::accepts(c10::ArrayRef<c10::IValue> inputs) const {
  const Run run = start({});
  try {
    bind_inputs(*graph_, graph_->stages[0], inputs, run->frame);
    for (const Node& node : graph_->stages[0].nodes) {
      if (node.op) {
        break;
      }
      check_guard(node, run->frame);
    }
    return true;
  } catch (const c10::ValueError&) {
    return false;
  } catch (const c10::TypeError&) {
    return false;
  }
}

std::vector<at::Tensor> Executable::run(size_t stage, Workspace& workspace,
                                        c10::ArrayRef<c10::IValue> inputs,
                                        const std::optional<at::Generator>& generator) const {
  const Schedule& schedule = schedules_[stage];
  Frame& frame = workspace.frame;
  bind_inputs(*graph_, graph_->stages[stage], inputs, frame);
  if (planner_ && stage == 0) {
    workspace.follow(planner_->plan_for(frame));
  }
  for (const Slot input : schedule.written_inputs) {
    if (!frame.values[input].is_inference()) {  // Tells autograd, which the ops themselves skip.
      frame.values[input].unsafeGetTensorImpl()->bump_version();
    }
  }

  const PlainDispatch plain;
  const c10::OptionalDeviceGuard on_device(device_.is_cpu() ? std::nullopt
                                                            : std::optional(device_));
  for (const Step& step : schedule.steps) {
    const Node& node = step.node;
    if (!node.op) {
      check_guard(node, frame);
      continue;
    }
    const profiler::Scope span(step.span);
    try {
      step.run(workspace, generator);
    } catch (c10::Error& error) {
      error.add_context("in " + node.op->name + place_of(node));
      throw;
    }
    for (const Slot value : step.released) {
      workspace.release(value);
    }
  }

  std::vector<at::Tensor> outputs;
  outputs.reserve(graph_->stages[stage].outputs.size());
  for (const program::Output& output : graph_->stages[stage].outputs) {
    outputs.push_back(frame.values[output.value]);
  }
  for (const Slot value : schedule.released) {
    workspace.release(value);
  }
  return outputs;
}

}  // namespace fatwood::executor
