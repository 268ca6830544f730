// Reads a Graph from its JSON.

#include <algorithm>
#include <set>

#include "csrc/files/text.h"
#include "csrc/program/graph.h"
#include "csrc/program/print.h"
#include "csrc/storage/types.h"

namespace fatwood::program {
namespace {

using files::FormatError;
using storage::Json;
using storage::shown;
using Form = Binding::Form;

constexpr std::string_view kKinds[] = {"inference", "training", "evaluation", "optimizer"};
constexpr std::string_view kRoles[] = {"parameter", "frozen", "buffer",
                                       "constant",  "moment", "state"};

template <typename Enum>
Enum named(std::span<const std::string_view> names, const Json& json, const char* expected) {
  const auto found = std::ranges::find(names, json.text());
  if (found == names.end()) {
    json.refuse(expected);
  }
  return static_cast<Enum>(found - names.begin());
}

template <typename Items>
void check_names_differ(const Items& items, const std::string& what) {
  std::set<std::string_view> names;
  for (const auto& item : items) {
    if (!names.insert(item.name).second) {
      throw FormatError("It has two " + what + " named " + shown(item.name) + ".");
    }
  }
}

std::string label(const Json& node, std::string_view key) {
  return node.find(key) ? files::printable(node[key].text()) : "";
}

class Parser {
 public:
  explicit Parser(Operators& operators) : operators_(operators) {}

  Scope scope;

  Weight weight(const Json& json) {
    json.allow_keys({"name", "value", "role", "type", "shape", "host"});
    Weight weight{json["name"].text(),
                  define_value(json),
                  named<Role>(kRoles, json["role"], "a weight's role"),
                  storage::type_named(json["type"].text()),
                  {},
                  json.flag("host")};
    for (const Json& size : json["shape"].array()) {
      weight.shape.push_back(size.count());
    }
    return weight;
  }

  Stage stage(const Json& json) {
    json.allow_keys({"name", "inputs", "nodes", "outputs"});
    Stage stage{json["name"].text(), inputs(json["inputs"].array()), {}, {}};
    check_names_differ(stage.inputs, "inputs");
    stage.nodes.reserve(json["nodes"].array().size());
    for (const Json& node : json["nodes"].array()) {
      stage.nodes.push_back(node.find("guard") ? guard(node) : call(node));
      stage.nodes.back().source = label(node, "source");
      stage.nodes.back().module = label(node, "module");
    }
    for (const Json& each : json["outputs"].array()) {
      each.allow_keys({"name", "value", "of_input"});
      stage.outputs.push_back(
          {each["name"].text(), scope.value(each["value"]), each.flag("of_input")});
    }
    return stage;
  }

 private:
  Slot define_value(const Json& json) {
    if (json["shape"].array().size() > Tensor::kMaxRank) {
      json["shape"].refuse(str("at most ", Tensor::kMaxRank, " dimensions"));
    }
    return scope.define_value(json["value"], {storage::type_named(json["type"].text()),
                                              std::ssize(json["shape"].array())});
  }

  // Defines the value, and each symbol that stands alone in the shape for the first time.
  void define(Binding& binding, const Json& json) {
    if (json.find("symbol")) {
      binding.form = Form::kSymbol;
      binding.slot = scope.symbols.define(json["symbol"].text());
      return;
    }
    binding.form = Form::kTensor;
    binding.slot = define_value(json);
    binding.type = storage::type_named(json["type"].text());
    for (const Json& size : json["shape"].array()) {
      const bool binds = size.is<std::string>() && !scope.symbols.find(size.text());
      if (binds) {
        scope.symbols.define(size.text());
      }
      binding.shape.push_back({{}, binds});
    }
  }

  void read_shape(Binding& binding, const Json& json) const {
    for (size_t i = 0; i < binding.shape.size(); ++i) {
      binding.shape[i].size = Expression(json["shape"].array()[i], scope.symbols);
    }
  }

  // In two passes, since a size may depend on a symbol of a later input.
  std::vector<Input> inputs(const Json::Array& all) {
    std::vector<Input> inputs(all.size());
    for (size_t i = 0; i < all.size(); ++i) {
      all[i].allow_keys({"name", "value", "type", "shape", "host", "symbol"});
      define(inputs[i], all[i]);
      inputs[i].name = all[i]["name"].text();
      inputs[i].on_host = all[i].flag("host");
    }
    for (size_t i = 0; i < all.size(); ++i) {
      read_shape(inputs[i], all[i]);
      inputs[i].description = show_type(all[i]);
    }
    return inputs;
  }

  Node guard(const Json& json) const {
    json.allow_keys({"guard", "source", "module"});
    Node node;
    node.condition = Expression(json["guard"], scope.symbols);
    node.condition_text = show_expression(json["guard"]);
    return node;
  }

  Node call(const Json& json) {
    json.allow_keys({"op", "args", "kwargs", "results", "source", "module"});
    Node node;
    node.op = operator_of(json);
    try {
      read_arguments(node, json);
      if (json["results"].array().size() != node.op->results) {
        json["results"].refuse(str(node.op->results, " results"));
      }
      for (const Json& described : json["results"].array()) {
        node.results.push_back(result(described));
      }
      if (node.op->name == "fatwood::fused" || node.op->name == "fatwood::fused_") {
        read_code(node);
      }
      node.provided = node.op->provided ? node.op->provided->check(node) : nullptr;
    } catch (const FormatError& error) {
      throw FormatError("A call of " + shown(node.op->name) + " is wrong. " + error.what());
    }
    return node;
  }

  std::shared_ptr<const Operator> operator_of(const Json& node) {
    try {
      return operators_.find(node["op"].text());
    } catch (const FormatError&) {
      // The module wrapper defines those ops, in Python.
      if (node["op"].text().starts_with("fatwood_python::") && !node["args"].array().empty()) {
        throw FormatError("It has the Python node " + shown(node["args"].array()[0].text()) +
                          ", which runs only in the Python process that captured it. Write that "
                          "autograd.Function with torch's ops, or as a custom op in C++.");
      }
      throw;
    }
  }

  static void read_code(Node& node) {
    if (node.arguments.empty() ||
        node.arguments.back().constant().kind() != kernels::Argument::Kind::kText) {
      throw FormatError("Its last argument is no code.");
    }
    node.code = fusion::code_for(node.arguments.back().constant().text());
    const size_t stores = node.code->stores.size();
    const bool has_results = node.op->name == "fatwood::fused";
    if (node.values_read().size() != node.code->inputs || node.results.size() != has_results ||
        (has_results &&
         (node.results[0].items.size() != stores || node.values_defined().size() != stores))) {
      throw FormatError("Its code does not fit its inputs and results.");
    }
  }

  void read_arguments(Node& node, const Json& json) const {
    const Json::Array& positional = json["args"].array();
    const Json* keywords = json.find("kwargs");
    node.positional = positional.size();
    node.arguments.reserve(node.op->parameters.size());
    for (const Operator::Parameter& parameter : node.op->parameters) {
      if (node.arguments.size() < positional.size()) {
        node.arguments.emplace_back(positional[node.arguments.size()], scope);
      } else if (const Json* named = keywords ? keywords->find(parameter.name) : nullptr) {
        node.named.push_back(node.arguments.size());
        node.arguments.emplace_back(*named, scope);
      } else if (parameter.fallback) {
        node.arguments.push_back(*parameter.fallback);
      } else {
        throw FormatError("It lacks the argument " + shown(parameter.name) + ".");
      }
    }
    if (positional.size() > node.arguments.size() ||
        node.named.size() != (keywords ? keywords->object().size() : 0)) {
      throw FormatError("It has arguments that the op does not take in this version of torch.");
    }
  }

  Binding result(const Json& json) {
    Binding binding;
    if (json.is<Json::Array>()) {
      binding.form = Form::kList;
      for (const Json& item : json.array()) {
        binding.items.push_back(result(item));
      }
    } else if (!json.is_null()) {
      json.find("symbol") ? json.allow_keys({"symbol"})
                          : json.allow_keys({"value", "type", "shape"});
      define(binding, json);
      read_shape(binding, json);
    }
    return binding;
  }

  Operators& operators_;
};

void check_stages(const Graph& graph) {
  std::string names;
  for (const Stage& stage : graph.stages) {
    names += stage.name + ";";
  }
  const bool fits = graph.kind == Kind::kTraining    ? names == "forward;backward;"
                    : graph.kind == Kind::kOptimizer ? names == "norm;update;"
                                                     : names == "forward;";
  if (!fits || graph.stages.size() != static_cast<size_t>(std::ranges::count(names, ';'))) {
    throw FormatError("Its stages are not those of its kind.");
  }
}

}  // namespace

std::string_view name_of(Kind kind) { return kKinds[static_cast<size_t>(kind)]; }

Graph::Graph(std::string json_text, Operators described)
    : text(std::move(json_text)), operators(std::move(described)) {
  if (text.size() > kMaxText) {
    throw FormatError(str("Its graph is larger than the limit of ", kMaxText, " bytes."));
  }
  const Json json = Json::parse(text);
  json.allow_keys({"kind", "weights", "stages", "settings", "python"});
  kind = named<Kind>(kKinds, json["kind"], "a kind of program");

  Parser parser(operators);
  for (const Json& each : json["weights"].array()) {
    weights.push_back(parser.weight(each));
    if (weights.back().role == Role::kState && kind != Kind::kInference) {
      throw FormatError("Only a program for inference has state.");
    }
  }
  check_names_differ(weights, "weights");
  for (const Json& each : json["stages"].array()) {
    stages.push_back(parser.stage(each));
  }
  check_stages(*this);
  check_names_differ(stages[0].outputs, "outputs");
  symbols = std::move(parser.scope.symbols);
  value_count = parser.scope.value_count();
  forms = std::move(parser.scope.forms);
  std::vector<Slot> given;
  for (const Input& input : stages[0].inputs) {
    input.list_bound_symbols(given);
  }
  input_symbols = given.size();

  const Json& settings = json["settings"];
  settings.allow_keys({"returned", "direct", "portable", "scales_loss", "learning_rate",
                       "inputs_may_overlap", "rows", "keeps_to_plan", "entry", "base"});
  returned = settings.find("returned") ? settings["returned"].count() : stages[0].outputs.size();
  if (returned > stages[0].outputs.size()) {
    settings["returned"].refuse("a number of outputs");
  }
  direct = settings.flag("direct");
  portable = settings.flag("portable");
  scales_loss = settings.flag("scales_loss");
  keeps_to_plan = settings.flag("keeps_to_plan");
  learning_rate = kind == Kind::kOptimizer ? settings["learning_rate"].real() : 0;
  inputs_may_overlap = settings.flag("inputs_may_overlap");
  entry = settings.find("entry") ? settings["entry"].text() : "";
  base = settings.find("base") ? settings["base"].text() : "";
  rows = settings.find("rows") ? settings["rows"] : Json();
}

}  // namespace fatwood::program
