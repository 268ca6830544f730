#include "csrc/executor/memory_plan.h"

#include <algorithm>
#include <map>
#include <numeric>
#include <set>

#include "csrc/program/memories.h"

namespace fatwood::executor {
namespace {

using program::Binding;
using program::Node;
using program::Slot;

constexpr size_t kAlignment = 64;
constexpr size_t kLargest = size_t{1} << 40;
constexpr size_t kNone = SIZE_MAX;

// Hands out ranges of an arena that grows at its end: always the smallest gap that fits.
class Ranges {
 public:
  size_t take(size_t bytes) {
    const auto gap = by_size_.lower_bound({bytes, 0});
    if (gap == by_size_.end()) {
      const bool extends = !gaps_.empty() && gaps_.rbegin()->first + gaps_.rbegin()->second == end_;
      const size_t offset = extends ? gaps_.rbegin()->first : end_;
      if (extends) {
        erase(offset);
      }
      end_ = offset + bytes;
      return offset;
    }
    const auto [size, offset] = *gap;
    erase(offset);
    insert(offset + bytes, size - bytes);
    return offset;
  }

  void give_back(size_t offset, size_t bytes) {
    if (gaps_.contains(offset + bytes)) {
      bytes += erase(offset + bytes);
    }
    if (const auto next = gaps_.lower_bound(offset);
        next != gaps_.begin() && std::prev(next)->first + std::prev(next)->second == offset) {
      offset = std::prev(next)->first;
      bytes += erase(offset);
    }
    insert(offset, bytes);
  }

  size_t end() const { return end_; }

 private:
  void insert(size_t offset, size_t bytes) {
    if (bytes) {
      gaps_[offset] = bytes;
      by_size_.emplace(bytes, offset);
    }
  }

  size_t erase(size_t offset) {
    const size_t bytes = gaps_.extract(offset).mapped();
    by_size_.erase({bytes, offset});
    return bytes;
  }

  std::map<size_t, size_t> gaps_;
  std::set<std::pair<size_t, size_t>> by_size_;
  size_t end_ = 0;
};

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
bool may_share_with(const program::Operator& op) {
  return (op.name.starts_with("aten::") && op.name.find("strided") == op.name.npos) ||
         op.name.starts_with("fatwood::fused");
}

}  // namespace

Planner::Planner(const program::Graph& graph,
                 const std::function<bool(const Node&)>& follows_plan) {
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
      for (const Binding& result : std::span(is_fused ? node.results[0].items : node.results)) {
        symbols.clear();
        result.list_used_symbols(symbols);
        if (follows_plan(node) && result.form == Binding::Form::kTensor &&
            is_private(result.slot) && are_planned(symbols)) {
          lifetime_of[result.slot] = lifetimes_.size();
          lifetimes_.push_back({&result, time, group_end[roots[result.slot]], ending});
        }
      }
      ++time;
    }
  }
  by_end_.resize(lifetimes_.size());
  std::iota(by_end_.begin(), by_end_.end(), 0);
  std::ranges::sort(by_end_, {}, [&](size_t index) { return lifetimes_[index].last; });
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
  plan->places.resize(is_private_.size());
  const auto place_of = [&](size_t index) -> Plan::Place& {
    return plan->places[lifetimes_[index].binding->slot];
  };

  Ranges ranges;
  std::vector<bool> is_inherited(lifetimes_.size());
  auto ending = by_end_.begin();
  for (size_t index = 0; index < lifetimes_.size(); ++index) {
    const Lifetime& lifetime = lifetimes_[index];
    for (; lifetimes_[*ending].last < lifetime.first; ++ending) {
      if (!is_inherited[*ending] && place_of(*ending).bytes) {
        ranges.give_back(place_of(*ending).offset, place_of(*ending).bytes);
      }
    }
    const size_t bytes = planned_bytes(*lifetime.binding, frame);
    const auto earlier = std::ranges::find_if(lifetime.heir_of, [&](size_t each) {
      return !is_inherited[each] && place_of(each).bytes == bytes;
    });
    if (earlier != lifetime.heir_of.end()) {
      is_inherited[*earlier] = true;
      place_of(index) = place_of(*earlier);
    } else if (bytes) {
      place_of(index) = {ranges.take(bytes), bytes};
    }
  }
  plan->bytes = ranges.end();
  return plan;
}

}  // namespace fatwood::executor
