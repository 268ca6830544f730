#include "csrc/executor/step.h"

#include <forward_list>

#include "csrc/base/copy.h"
#include "csrc/base/threads.h"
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

// Readying an epilogue costs more than it saves for a result that stays in the L1 cache anyway.
constexpr int64_t kFewestForEpilogue = 8192;

class StepCall : public program::ProvidedCall {
 public:
  StepCall(const program::Node& node, std::span<const Binding* const> results, Workspace& workspace,
           const kernels::Argument* arguments, bool may_decline)
      : ProvidedCall({arguments, node.arguments.size()}, may_decline),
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

class Step::Running final : public StepCall {
 public:
  Running(const Step& step, Workspace& workspace)
      : StepCall(step.node, step.results_, workspace, workspace.arguments.data(),
                 step.provided_ != nullptr),
        step_(step),
        workspace_(workspace) {}

  bool chooses_layouts() const override { return is_free; }

  const kernels::Epilogue* epilogue() override {
    if (step_.epilogue_.empty() ||
        workspace_.frame.values[step_.made_[0]].numel() < kFewestForEpilogue) {
      return nullptr;
    }
    try {
      has_epilogue = ready_epilogue();
    } catch (const Error&) {  // That step fails again in its turn, and is named.
    }
    return has_epilogue ? job_.get() : nullptr;
  }

  bool is_free = false, has_epilogue = false;

 private:
  // The plan takes the steps to run in turn, so it may have put the fused op's results where this
  // kernel still reads. They are then left to run in turn.
  bool ready_epilogue() {
    program::Frame& frame = workspace_.frame;
    for (const Step& later : step_.epilogue_) {
      SmallVector<kernels::Argument, 16> arguments(later.room_);
      later.evaluate(frame, arguments.data());
      StepCall call(later.node, later.results_, workspace_, arguments.data(), false);
      if (!takes(*later.core_, call.arguments())) {
        return false;
      }
      later.node.code ? void(job_ = std::make_unique<fusion::Job>(*later.node.code, call))
                      : void(later.core_->kernel(call));
    }
    SmallVector<const Tensor*, 16> others;
    for (const auto values : {std::span(step_.read), std::span(step_.made_).subspan(1)}) {
      for (const Slot value : values) {
        frame.values[value].defined() ? others.push_back(&frame.values[value]) : void();
      }
    }
    const Step& fused = step_.epilogue_.back();
    const bool is_following = fused.freedom_ == Freedom::kFollowing;
    if (is_following && is_free && step_.freedom_ == Freedom::kFollowing) {
      workspace_.turned.note(step_.made_, frame);
    }
    if ((is_following && !workspace_.turned.are_row_major_in_torch(fused.read, frame)) ||
        fused.freedom_ == Freedom::kTorchs || !job_->follow(frame.values[step_.made_[0]], others)) {
      return false;
    }
    is_following ? workspace_.turned.note(fused.made_, frame) : void();
    return true;
  }

  const Step& step_;
  Workspace& workspace_;
  std::unique_ptr<fusion::Job> job_;
};

Step::Step(const program::Graph& graph, const program::Node& given, Device device, Freedom freedom)
    : node(given), freedom_(freedom) {
  if (!node.op) {
    return;
  }
  span = "node " + node.op->name;
  origin = profiler::origin_of(node.op->name, node.module, node.source);
  read = node.values_read();
  made_ = node.values_defined();
  flatten(node.results, results_);
  for (const program::Operand& argument : node.arguments) {
    room_ += 1 + argument.room();
  }

  const kernels::Row* const row = device.is_cpu() ? core_kernel_for(graph, node) : nullptr;
  if (!node.provided || (graph.portable && device.is_cpu())) {
    if (!row) {
      throw files::FormatError(
          why_not_portable(graph, node) +
          (ops::kWantsAll ? " Export the model with portable=True, or load it with libfatwood.so."
                          : ops::kOtherPrograms));
    }
    core_ = row;
    return;
  }
  const bool is_direct =
      device.is_cpu() && (graph.direct || graph.kind == program::Kind::kOptimizer);
  core_ = is_direct && row && row->rank == kernels::Rank::kFirst ? row : nullptr;
  provided_ =
      node.provided->kernel_for(node, {device, graph.kind == program::Kind::kTraining, is_direct});
}

bool Step::follows_plan() const {
  return (core_ || (provided_ && provided_->makes_results())) && node.op->viewed.empty();
}

void Step::find_epilogue(std::span<const Step> later) {
  if (!core_ || results_.empty() || results_[0]->form != Form::kTensor ||
      !node.op->viewed.empty()) {
    return;
  }
  Slot value = made_[0];
  for (size_t count = 1; const Step& step : later) {
    if (!step.core_ || !std::ranges::count(step.read, value)) {
      return;
    }
    if (step.node.op->name == "fatwood::fused") {
      // The other results may be written after the first.
      const auto is_other = [&](Slot slot) {
        return slot != made_[0] && std::ranges::count(made_, slot);
      };
      epilogue_ = later.first(std::ranges::any_of(step.read, is_other) ? 0 : count);
      return;
    }
    // Only a row-major result is sure to be reshaped without a copy.
    if (step.node.op->name != "aten::reshape" || !node.op->name.ends_with("mm") ||
        step.made_.empty()) {
      return;
    }
    value = step.made_[0], ++count;
  }
}

void Step::evaluate(const program::Frame& frame, kernels::Argument* arguments) const {
  kernels::Argument* spare = arguments + node.arguments.size();
  for (const program::Operand& operand : node.arguments) {
    *arguments++ = operand.evaluate(frame, spare);
  }
}

size_t Step::run(Workspace& workspace) const {
  program::Frame& frame = workspace.frame;
  const bool is_free =
      freedom_ != Freedom::kNone && workspace.turned.prepare(freedom_, read, frame);
  workspace.arguments.resize(std::max(workspace.arguments.size(), room_));
  evaluate(frame, workspace.arguments.data());
  Running call(*this, workspace);
  call.is_free = is_free;
  if (!core_ || !takes(*core_, call.arguments()) ||
      !(node.code ? fusion::run_call(*node.code, call) : core_->kernel(call))) {
    FATWOOD_CHECK_TYPE(provided_, "The core's kernel does not take these tensors.");
    const ThreadHold release(false);
    provided_->run(call);
    if (is_free && node.op->name == "aten::convolution_backward" && call.wants(1) &&
        call[2].tensor().is_contiguous()) {
      Tensor& gradient = frame.values[results_[1]->slot];
      gradient = gradient.is_plain() ? contiguous(gradient) : gradient;
    }
  }
  if (is_free && freedom_ == Freedom::kFollowing) {
    workspace.turned.note(made_, frame);
  }
  return call.has_epilogue ? epilogue_.size() : 0;
}

}  // namespace fatwood::executor
