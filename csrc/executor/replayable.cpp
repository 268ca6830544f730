#include "csrc/executor/replayable.h"

#include <algorithm>
#include <map>

#include "csrc/program/effects.h"
#include "csrc/storage/json.h"

namespace fatwood::executor {
namespace {

using program::Binding;
using program::Node;
using program::Slot;

constexpr std::string_view kAdvice = ", which a CUDA graph cannot do. Run it without one.";

// Whether the node's own argument puts its results on the host, if it has such an argument.
std::optional<bool> asks_for_host(const Node& node) {
  for (const program::Operand& argument : node.arguments) {
    if (argument.kind() == program::Operand::Kind::kMainDevice) {
      return false;
    }
    if (argument.constant().kind() == kernels::Argument::Kind::kDevice) {
      return true;
    }
  }
  return std::nullopt;
}

// A replay skips all work on the host. That is right only where the work follows from sizes and
// constants, and reaches the device as a kernel's number.
class HostWork {
 public:
  explicit HostWork(const program::Graph& graph) {
    const program::Effects effects(graph);
    for (const program::Weight& weight : graph.weights) {
      if (weight.on_host) {
        FATWOOD_CHECK_VALUE(graph.stores(weight) && !effects.writes(weight.value),
                            "The model keeps ", storage::shown(weight.name),
                            " on the host, where a CUDA graph would ",
                            "not see it change. Move it to the GPU, or run without a graph.");
        ranks_[weight.value] = weight.shape.size();
      }
    }
  }

  void check(const Node& node) {
    const auto refuse_if = [&](bool is_so, const char* deed) {
      FATWOOD_CHECK_VALUE(!is_so, node.op->name, place_of(node), " ", deed, kAdvice);
    };
    const auto is_on_host = [&](Slot value) { return ranks_.contains(value); };
    const std::vector<Slot> read = node.values_read();
    const bool reads_device = !std::ranges::all_of(read, is_on_host);
    const bool runs_on_host = asks_for_host(node).value_or(!reads_device) ||
                              std::ranges::any_of(node.values_of(node.op->written), is_on_host);

    std::vector<Slot> symbols;
    for (const Binding& result : node.results) {
      result.list_bound_symbols(symbols);
    }
    refuse_if(!symbols.empty() || (runs_on_host && reads_device), "brings a value to the host");
    refuse_if(node.op->uses_host, "says that it works on the host");
    if (runs_on_host) {
      refuse_if(node.op->is_random, "draws random numbers on the host");
      std::ranges::for_each(node.results, [&](const Binding& result) { note(result); });
      return;
    }
    const bool copies = node.op->index_of("non_blocking").has_value();
    for (const Slot value : read) {
      refuse_if(is_on_host(value) && (copies || ranks_[value] > 0), "copies from the host");
    }
  }

 private:
  void note(const Binding& result) {
    if (result.form == Binding::Form::kTensor) {
      ranks_[result.slot] = result.shape.size();
    }
    std::ranges::for_each(result.items, [&](const Binding& item) { note(item); });
  }

  std::map<Slot, size_t> ranks_;  // Of the values that are on the host.
};

}  // namespace

void check_replayable(const Executable& executable) {
  FATWOOD_CHECK_VALUE(executable.device().is_cuda(),
                      "A CUDA graph needs a CUDA device, and this is ", executable.device(), ".");
  FATWOOD_CHECK_VALUE(!executable.writes_inputs(), "The model changes an input in place, and a ",
                      "CUDA graph works on copies. Clone the input in the model.");
  HostWork host_work(executable.graph());
  for (const program::Stage& stage : executable.graph().stages) {
    for (const program::Input& input : stage.inputs) {
      FATWOOD_CHECK_VALUE(!input.on_host, "The input ", storage::shown(input.name), " is on the ",
                          "host, and a CUDA graph needs every input on the GPU.");
    }
    for (const Node& node : stage.nodes) {
      if (node.op) {
        host_work.check(node);
      }
    }
  }
}

}  // namespace fatwood::executor
