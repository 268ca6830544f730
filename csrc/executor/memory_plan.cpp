#include "csrc/executor/memory_plan.h"

#include <algorithm>

#include "csrc/executor/packing.h"
#include "csrc/kernels/registry.h"
#include "csrc/program/memories.h"

namespace fatwood::executor {
namespace {

using program::Binding;
using program::Node;
using program::Slot;

constexpr size_t kAlignment = 64;
constexpr size_t kLargest = size_t{1} << 40;
constexpr size_t kNone = SIZE_MAX;

// 0 for sizes that make no sense. A guard, or the op itself, then says why.
size_t planned_bytes(const Binding& binding, const program::Frame& frame) {
  size_t bytes = bytes_of(binding.type);
  try {
    for (const program::Dimension& dimension : binding.shape) {
      if (__builtin_mul_overflow(bytes, dimension.size.evaluate(frame.symbols).integer(), &bytes)) {
        return 0;
      }
    }
  } catch (const ValueError&) {
    return 0;
  }
  return bytes > kLargest ? 0 : (bytes + kAlignment - 1) / kAlignment * kAlignment;
}

// Others' ops may keep their arguments. Those that take strides rely on a tensor's own storage.
// A collective's start keeps them only until its wait, which reads them too.
bool may_share_with(const program::Operator& op) {
  return (op.name.starts_with("aten::") || kernels::core_kernels().contains(op.name) ||
          op.name == "fatwood_comm::start" || op.name == "fatwood_comm::wait") &&
         op.name.find("stride") == op.name.npos;
}

}  // namespace

Planner::Planner(const program::Graph& graph, const std::function<bool(const Node&)>& follows_plan)
    : is_training_(graph.kind == program::Kind::kTraining) {
  std::vector<Slot> symbols;
  for (const program::Input& input : graph.stages[0].inputs) {
    if (input.form != Binding::Form::kTensor) {
      break;
    }
    input.list_bound_symbols(symbols);
  }
  input_symbols_ = symbols.size();

  const program::Memories memories(graph);
  std::vector<Slot> roots(graph.value_count);
  for (Slot value = 0; value < roots.size(); ++value) {
    roots[value] = memories.of(value);
  }
  find_private(graph, roots);

  std::vector<size_t> group_end(graph.value_count);
  size_t time = 0;
  for (const program::Stage& stage : graph.stages) {
    for (const Node& node : stage.nodes) {
      for (const auto& values : {node.values_read(), node.values_defined()}) {
        for (const Slot value : values) {
          group_end[roots[value]] = std::max(group_end[roots[value]], time);
        }
      }
      ++time;
    }
    for (const program::Output& output : stage.outputs) {
      group_end[roots[output.value]] = kNone;
    }
  }

  std::vector<size_t> lifetime_of(graph.value_count, kNone);
  time = 0;
  for (const program::Stage& stage : graph.stages) {
    for (const Node& node : stage.nodes) {
      const bool is_fused = node.op && node.op->name == "fatwood::fused";
      std::vector<size_t> ending;
      for (const Slot value : is_fused ? node.values_read() : std::vector<Slot>()) {
        if (lifetime_of[roots[value]] != kNone && group_end[roots[value]] == time) {
          ending.push_back(lifetime_of[roots[value]]);
        }
      }
      const bool has_places =
          follows_plan(node) ||
          (graph.keeps_to_plan && node.op && node.op->viewed.empty() && may_share_with(*node.op));
      for (const Binding& result : std::span(is_fused ? node.results[0].items : node.results)) {
        symbols.clear();
        result.list_used_symbols(symbols);
        if (has_places && result.form == Binding::Form::kTensor && is_private(result.slot) &&
            are_planned(symbols)) {
          lifetime_of[result.slot] = lifetimes_.size();
          lifetimes_.push_back({&result, time, group_end[roots[result.slot]], ending});
        }
      }
      ++time;
    }
  }
}

void Planner::find_private(const program::Graph& graph, const std::vector<Slot>& roots) {
  std::vector<bool> escapes(graph.value_count), is_output(graph.value_count);
  for (const program::Stage& stage : graph.stages) {
    for (const Node& node : stage.nodes) {
      if (node.op && !may_share_with(*node.op)) {
        for (const Slot value : node.values_read()) {
          escapes[roots[value]] = true;
        }
      }
    }
    for (const program::Output& output : stage.outputs) {
      const Slot root = roots[output.value];
      const bool is_lent = stage.name == "backward" && !output.of_input && !is_output[root];
      escapes[root] = escapes[root] || !is_lent;
      is_output[root] = true;
    }
  }
  for (const Slot root : roots) {
    is_private_.push_back(!escapes[root]);
  }
}

bool Planner::are_planned(const std::vector<Slot>& symbols) const {
  return std::ranges::all_of(symbols, [&](Slot symbol) { return symbol < input_symbols_; });
}

std::shared_ptr<const Plan> Planner::plan_for(const program::Frame& frame) const {
  const std::lock_guard lock(mutex_);
  const auto found = std::ranges::find_if(kept_, [&](const auto& plan) {
    return std::ranges::equal(plan->sizes, std::span(frame.symbols).first(input_symbols_), {}, {},
                              &Scalar::integer);
  });
  if (found != kept_.end()) {
    kept_.splice(kept_.begin(), kept_, found);
  } else {
    kept_.push_front(make_plan(frame));
    kept_.resize(std::min(kept_.size(), kKeptPlans));
  }
  return kept_.front();
}

std::shared_ptr<const Plan> Planner::make_plan(const program::Frame& frame) const {
  auto plan = std::make_shared<Plan>();
  for (size_t i = 0; i < input_symbols_; ++i) {
    plan->sizes.push_back(frame.symbols[i].integer());
  }

  // A result that takes over an argument's place prolongs that argument's block.
  std::vector<Block> blocks;
  std::vector<size_t> block_of(lifetimes_.size(), kNone);
  std::vector<bool> is_inherited(lifetimes_.size());
  for (size_t index = 0; index < lifetimes_.size(); ++index) {
    const Lifetime& lifetime = lifetimes_[index];
    const size_t bytes = planned_bytes(*lifetime.binding, frame);
    const auto earlier = std::ranges::find_if(lifetime.heir_of, [&](size_t ending) {
      return !is_inherited[ending] && block_of[ending] != kNone &&
             blocks[block_of[ending]].bytes == bytes;
    });
    if (earlier != lifetime.heir_of.end()) {
      is_inherited[*earlier] = true;
      block_of[index] = block_of[*earlier];
      blocks[block_of[index]].last = lifetime.last;
    } else if (bytes) {
      block_of[index] = blocks.size();
      blocks.push_back({lifetime.first, lifetime.last, bytes});
    }
  }

  const Packing packing = is_training_ ? pack_tightly(blocks) : pack_in_order(blocks);
  plan->bytes = packing.bytes;
  plan->places.resize(is_private_.size());
  for (size_t index = 0; index < lifetimes_.size(); ++index) {
    if (const size_t block = block_of[index]; block != kNone) {
      plan->places[lifetimes_[index].binding->slot] = {packing.offsets[block], blocks[block].bytes};
    }
  }
  return plan;
}

}  // namespace fatwood::executor
