#include "csrc/executor/portable.h"

namespace fatwood::executor {
namespace {

// By a core for one application.
bool is_left_out(Type type) {
  return (type == Type::kFloat64 && !ops::is_wanted("float64")) ||
         (type == Type::kFloat16 && !ops::is_wanted("float16")) ||
         (type == Type::kBFloat16 && !ops::is_wanted("bfloat16"));
}

// What is missing, as the end of "no kernel for OP ...". None if nothing is.
std::optional<std::string> lack_of(const program::Graph& graph, const program::Node& node) {
  const auto found = kernels::core_kernels().find(node.op->name);
  if (found == kernels::core_kernels().end()) {
    return "";
  }
  const kernels::Row& row = found->second;
  if (row.arguments != node.arguments.size()) {
    return str(" with ", node.arguments.size(), " arguments");
  }
  for (const program::Slot value : node.values_read()) {
    if (graph.forms[value].rank > row.most_dimensions) {
      return str(" with ", graph.forms[value].rank, " dimensions");
    }
  }
  for (const auto& values : {node.values_read(), node.values_defined()}) {
    for (const program::Slot value : values) {
      if (!row.types.has(graph.forms[value].type) || is_left_out(graph.forms[value].type)) {
        return str(" on ", graph.forms[value].type);
      }
    }
  }
  return std::nullopt;
}

}  // namespace

const kernels::Row* core_kernel_for(const program::Graph& graph, const program::Node& node) {
  return lack_of(graph, node) ? nullptr : &kernels::core_kernels().at(node.op->name);
}

std::string why_not_portable(const program::Graph& graph, const program::Node& node) {
  const std::optional<std::string> lack = node.op ? lack_of(graph, node) : std::nullopt;
  return lack ? str("The core has no kernel for ", storage::shown(node.op->name), *lack,
                    place_of(node), ".")
              : "";
}

std::string why_not_portable(const program::Graph& graph) {
  for (const program::Stage& stage : graph.stages) {
    for (const program::Node& node : stage.nodes) {
      if (std::string reason = why_not_portable(graph, node); !reason.empty()) {
        return reason;
      }
    }
  }
  return "";
}

}  // namespace fatwood::executor
