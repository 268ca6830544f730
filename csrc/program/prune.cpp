#include "csrc/program/prune.h"

#include <algorithm>
#include <iterator>

#include "csrc/program/memories.h"

namespace fatwood::program {
namespace {

using storage::Json;

// What is needed after a point in the graph, found by walking it backwards.
class Needs {
 public:
  explicit Needs(const Graph& graph)
      : memories_(graph),
        values_(graph.value_count),
        memory_(graph.value_count),
        symbols_(graph.symbols.size()) {
    for (const Weight& weight : graph.weights) {
      memory_[memories_.of(weight.value)] = true;
    }
    for (const Stage& stage : graph.stages) {
      for (const Input& input : stage.inputs) {
        if (input.form == Binding::Form::kTensor) {
          memory_[memories_.of(input.slot)] = true;
        }
      }
      for (const Output& output : stage.outputs) {
        add_value(output.value);
      }
    }
  }

  bool has_value(Slot value) const { return values_[value]; }

  bool wants(const Node& node) const {
    const auto is_read = [&](Slot value) { return memory_[memories_.of(value)]; };
    const bool is_awaited = node.op->name.starts_with("fatwood_comm::");  // By other ranks.
    return is_awaited || node.op->is_random || (node.results.empty() && node.op->written.empty()) ||
           std::ranges::any_of(node.results, [&](const Binding& each) { return wants(each); }) ||
           std::ranges::any_of(node.values_of(node.op->written), is_read);
  }

  bool wants(const Binding& binding) const {
    std::vector<Slot> values, symbols;
    binding.list_values(values);
    binding.list_bound_symbols(symbols);
    return std::ranges::any_of(values, [&](Slot slot) { return values_[slot]; }) ||
           std::ranges::any_of(symbols, [&](Slot slot) { return symbols_[slot]; });
  }

  void add(const Node& node) {
    for (const Slot value : node.values_read()) {
      add_value(value);
    }
    std::vector<Slot> symbols;
    for (const Operand& argument : node.arguments) {
      argument.list_symbols(symbols);
    }
    for (const Binding& result : node.results) {
      result.list_used_symbols(symbols);
    }
    for (const Slot symbol : symbols) {
      symbols_[symbol] = true;
    }
  }

  void add_symbol(Slot symbol) { symbols_[symbol] = true; }

  // An input that is read gives its symbols, even those that an earlier input gives now.
  void settle_symbols_of(const Input& input) {
    for (const Dimension& dimension : input.shape) {
      if (const auto symbol = dimension.size.symbol()) {
        symbols_[*symbol] = false;
      }
    }
  }

  void add_derived_sizes_of(const Input& input) {
    std::vector<Slot> symbols;
    for (const Dimension& dimension : input.shape) {
      if (!dimension.size.symbol()) {
        dimension.size.list_symbols(symbols);
      }
    }
    for (const Slot symbol : symbols) {
      symbols_[symbol] = true;
    }
  }

 private:
  void add_value(Slot value) { values_[value] = memory_[memories_.of(value)] = true; }

  Memories memories_;
  std::vector<bool> values_;
  std::vector<bool> memory_;
  std::vector<bool> symbols_;
};

void keep_only(Json& list, const std::vector<bool>& kept) {
  Json::Array items;
  for (size_t i = 0; i < kept.size(); ++i) {
    if (kept[i]) {
      items.push_back(std::move(list.array()[i]));
    }
  }
  list = std::move(items);
}

std::vector<bool> inputs_to_keep(const std::vector<Input>& inputs, Needs& needs) {
  const auto is_read = [&](const Input& input) {
    return input.form != Binding::Form::kTensor || needs.has_value(input.slot);
  };
  for (const Input& input : inputs) {
    needs.add_derived_sizes_of(input);
  }
  for (const Input& input : inputs) {
    if (is_read(input)) {
      needs.settle_symbols_of(input);
    }
  }
  std::vector<bool> kept;
  for (const Input& input : inputs) {
    kept.push_back(is_read(input) || needs.wants(input));
  }
  return kept;
}

// Keeps each guard whose symbols are still defined. `defined` is carried from stage to stage.
void keep_guards(const Stage& stage, const std::vector<bool>& inputs, std::vector<bool>& nodes,
                 std::vector<bool>& defined) {
  const auto define = [&](const Binding& binding) {
    std::vector<Slot> symbols;
    binding.list_bound_symbols(symbols);
    binding.list_used_symbols(symbols);
    for (const Slot symbol : symbols) {
      defined[symbol] = true;
    }
  };
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (inputs[i]) {
      define(stage.inputs[i]);
    }
  }
  for (size_t i = 0; i < nodes.size(); ++i) {
    const Node& node = stage.nodes[i];
    if (!node.op) {
      std::vector<Slot> symbols;
      node.condition.list_symbols(symbols);
      nodes[i] = std::ranges::all_of(symbols, [&](Slot symbol) { return defined[symbol]; });
    } else if (nodes[i]) {
      std::ranges::for_each(node.results, define);
    }
  }
}

// For each stage, which of its calls are needed.
std::vector<std::vector<bool>> calls_to_keep(const Graph& graph, Needs& needs) {
  std::vector<std::vector<bool>> nodes(graph.stages.size());
  for (size_t s = graph.stages.size(); s-- > 0;) {
    const std::vector<Node>& all = graph.stages[s].nodes;
    nodes[s].resize(all.size());
    for (size_t i = all.size(); i-- > 0;) {
      if (all[i].op && needs.wants(all[i])) {
        nodes[s][i] = true;
        needs.add(all[i]);
      }
    }
  }
  return nodes;
}

// The numbers that are found as it runs and that a guard tests. The path that was captured holds
// only for them, though no call may read them. Those that follow from `dropped` values go too.
std::vector<Slot> guarded_numbers(const Graph& graph, std::vector<bool> dropped) {
  std::vector<bool> is_found(graph.symbols.size());
  std::vector<Slot> guarded;
  for (const Stage& stage : graph.stages) {
    for (const Node& node : stage.nodes) {
      std::vector<Slot> symbols;
      if (!node.op) {
        node.condition.list_symbols(symbols);
        std::ranges::copy_if(symbols, std::back_inserter(guarded),
                             [&](Slot symbol) { return is_found[symbol]; });
        continue;
      }
      const bool goes =
          std::ranges::any_of(node.values_read(), [&](Slot value) { return dropped[value]; });
      for (const Slot value : node.values_defined()) {
        dropped[value] = goes;
      }
      for (const Binding& result : node.results) {
        result.list_bound_symbols(symbols);
      }
      for (const Slot symbol : symbols) {
        is_found[symbol] = !goes;
      }
    }
  }
  return guarded;
}

}  // namespace

Graph prune(const Graph& graph, bool drop_inputs) {
  std::vector<bool> dropped(graph.value_count);
  if (drop_inputs) {
    Needs of_outputs(graph);
    calls_to_keep(graph, of_outputs);
    for (const Stage& stage : graph.stages) {
      for (const Input& input : stage.inputs) {
        if (input.form == Binding::Form::kTensor && !of_outputs.has_value(input.slot)) {
          dropped[input.slot] = true;
        }
      }
    }
  }
  Needs needs(graph);
  for (const Slot symbol : guarded_numbers(graph, std::move(dropped))) {
    needs.add_symbol(symbol);
  }
  std::vector<std::vector<bool>> nodes = calls_to_keep(graph, needs);

  Json json = Json::parse(graph.text);
  std::vector<bool> defined(graph.symbols.size());
  for (size_t s = 0; s < graph.stages.size(); ++s) {
    const Stage& stage = graph.stages[s];
    const std::vector<bool> inputs = drop_inputs ? inputs_to_keep(stage.inputs, needs)
                                                 : std::vector<bool>(stage.inputs.size(), true);
    keep_guards(stage, inputs, nodes[s], defined);
    keep_only(json["stages"].array()[s]["inputs"], inputs);
    keep_only(json["stages"].array()[s]["nodes"], nodes[s]);
  }
  std::vector<bool> weights;
  for (const Weight& weight : graph.weights) {
    weights.push_back(!graph.stores(weight) || needs.has_value(weight.value));
  }
  keep_only(json["weights"], weights);
  return graph.rewritten(json.dump());
}

}  // namespace fatwood::program
