#include "csrc/program/alternatives.h"

#include <algorithm>
#include <cstring>

#include "csrc/base/copy.h"
#include "csrc/program/effects.h"
#include "csrc/program/signature.h"

namespace fatwood::program {
namespace {

using files::FormatError;
using storage::Json;
using storage::shown;

// All that a caller must know before a graph is chosen.
std::string interface_of(const Graph& graph) {
  const Signature signature(graph);
  Json::Array parts{static_cast<int64_t>(graph.returned)};
  for (const auto* ports : {&signature.inputs, &signature.outputs}) {
    for (const Port& port : *ports) {
      parts.push_back(Json::Array{port.name, str(port.type)});
    }
  }
  for (const Input& input : graph.stages[0].inputs) {
    parts.push_back(input.on_host);
  }
  const Json json = Json::parse(graph.text);
  parts.push_back(json.find("python") ? json["python"] : Json());
  return Json(std::move(parts)).dump();
}

void check_leaves_no_trace(const Graph& graph) {
  const std::vector<Node>& nodes = graph.stages[0].nodes;
  const size_t lasting = Effects(graph).first_lasting();
  for (const Node& node : std::span(nodes).subspan(lasting)) {
    if (!node.op && !graph.follows_from_inputs(node.condition)) {
      throw FormatError(
          str("A graph tests ", node.condition_text, " only after ", nodes[lasting].op->name,
              ", which changes a tensor or draws random numbers, so a call cannot go on to another "
              "graph. Have the model decide on its branch before that op."));
    }
  }
}

bool have_same_bytes(const Tensor& a, const Tensor& b) {
  if (a.type() != b.type() || a.sizes() != b.sizes()) {
    return false;
  }
  const Tensor first = contiguous(a), second = contiguous(b);
  return a.numel() == 0 || first.data() == second.data() ||
         std::memcmp(first.data(), second.data(), a.nbytes()) == 0;
}

// The weights of the programs so far.
class SharedWeights {
 public:
  explicit SharedWeights(const std::vector<Stored>& programs) {
    for (const Stored& program : programs) {
      for (const auto& graph : program.all) {
        for (const Weight& weight : graph->weights) {
          if (weight.role != Role::kConstant) {
            reserved_.insert(weight.name);
            if (program.changing.contains(weight.name)) {
              changing_.insert(weight.name);
            }
          }
        }
      }
    }
  }

  // The weight's name in the joined program. Those in `taken` are its graph's other weights'.
  std::string add(const Weight& weight, const Stored& program, const std::set<std::string>& taken) {
    const Tensor& tensor = program.tensors.at(weight.name);
    if (weight.role != Role::kConstant) {
      add_named(weight.name, tensor);
      return weight.name;
    }
    const bool changes = program.changing.contains(weight.name);
    for (const Constant& known : constants_) {
      const Tensor& other = tensors.at(known.name);
      if (known.on_host == weight.on_host && !taken.contains(known.name) &&
          (changes || known.changes ? other.shares_memory_with(tensor)
                                    : have_same_bytes(other, tensor))) {
        return known.name;
      }
    }
    std::string name = weight.name;
    for (int copy = 2; tensors.contains(name) || reserved_.contains(name); ++copy) {
      name = weight.name + "." + std::to_string(copy);
    }
    constants_.push_back({name, weight.on_host, changes});
    tensors[name] = tensor;
    return name;
  }

  storage::Tensors tensors;

 private:
  struct Constant {
    std::string name;
    bool on_host, changes;
  };

  void add_named(const std::string& name, const Tensor& tensor) {
    const Tensor& known = tensors.emplace(name, tensor).first->second;
    if (!changing_.contains(name) && !have_same_bytes(known, tensor)) {
      throw FormatError("The programs have different values for " + shown(name) +
                        ". Export them from one model.");
    }
  }

  std::set<std::string> reserved_, changing_;
  std::vector<Constant> constants_;
};

}  // namespace

void check_alternatives(const Stored::Graphs& graphs) {
  std::map<std::string, std::string> interfaces;
  std::map<std::string, std::pair<bool, bool>> uses;
  for (size_t i = 0; i < graphs.size(); ++i) {
    const Graph& graph = *graphs[i];
    if (graph.kind != Kind::kInference) {
      throw FormatError("Only a program for inference can have several graphs.");
    }
    const bool follows = i > 0 && graphs[i - 1]->entry == graph.entry;
    const std::string own = interface_of(graph);
    const auto [known, is_new] = interfaces.emplace(graph.entry, own);
    if (!is_new && !follows) {
      throw FormatError("The graphs of the entry point " + shown(graph.entry) + " are apart.");
    }
    if (known->second != own) {
      throw FormatError(
          "The graphs differ in the names, types or nesting of their inputs or outputs. Keep them "
          "as separate programs.");
    }
    for (const Weight& weight : graph.weights) {
      const std::pair use(weight.on_host, weight.role == Role::kState);
      if (uses.emplace(weight.name, use).first->second != use) {
        throw FormatError("The graphs want " + shown(weight.name) +
                          " on different devices, or in different roles.");
      }
    }
    if (follows || (i + 1 < graphs.size() && graphs[i + 1]->entry == graph.entry)) {
      check_leaves_no_trace(graph);
    }
  }
}

Stored join(const std::vector<Stored>& programs) {
  FATWOOD_CHECK_VALUE(!programs.empty(), "There are no programs to join.");
  SharedWeights weights(programs);
  Stored::Graphs graphs;
  for (const Stored& program : programs) {
    for (const auto& graph : program.all) {
      FATWOOD_CHECK_VALUE(graph->kind == Kind::kInference,
                          "Only programs for inference are joined.");
      std::set<std::string> taken;
      std::optional<Json> renamed;
      for (size_t i = 0; i < graph->weights.size(); ++i) {
        const std::string name = weights.add(graph->weights[i], program, taken);
        taken.insert(name);
        if (name != graph->weights[i].name) {
          if (!renamed) {
            renamed = Json::parse(graph->text);
          }
          (*renamed)["weights"].array()[i]["name"] = name;
        }
      }
      graphs.push_back(renamed ? std::make_shared<const Graph>(graph->rewritten(renamed->dump()))
                               : graph);
    }
  }
  Stored joined(std::move(graphs), weights.tensors);
  // Calls of the first program may go on beside the result's, so the two take turns. Any other
  // tensor that changes is copied: a program that only reads it may have packed it.
  joined.turns = programs[0].turns;
  for (const std::string& name : joined.changing) {
    Tensor& tensor = joined.tensors.at(name);
    const bool is_own = programs[0].changing.contains(name) || joined.state.contains(name);
    tensor = is_own ? tensor : clone(tensor);
  }
  return joined;
}

std::vector<Stored> split(const Stored& program) {
  std::vector<Stored> parts;
  for (const auto& graph : program.graphs) {
    Stored& part = parts.emplace_back(Stored::Graphs{graph}, program.tensors);
    part.turns = program.turns;
    for (const std::string& name : program.changing) {
      if (part.tensors.contains(name)) {
        part.changing.insert(name);
        part.tensors[name] = program.tensors.at(name);
      }
    }
  }
  return parts;
}

}  // namespace fatwood::program
