#include "csrc/program/signature.h"

#include <unordered_map>

#include "csrc/files/errors.h"
#include "csrc/program/file.h"
#include "csrc/program/print.h"
#include "csrc/storage/types.h"

namespace fatwood::program {
namespace {

using storage::Json;
using Bindings = std::unordered_map<int64_t, const Json*>;

void collect(const Json& json, Bindings& bindings) {
  if (json.is<Json::Array>()) {
    for (const Json& each : json.array()) {
      collect(each, bindings);
    }
  } else if (const Json* value = json.find("value")) {
    bindings[value->integer()] = &json;
  }
}

void list_symbols(const Json& size, std::vector<std::string>& symbols) {
  if (size.is<std::string>()) {
    symbols.push_back(size.text());
  }
  for (size_t i = 1; size.is<Json::Array>() && i < size.array().size(); ++i) {
    list_symbols(size.array()[i], symbols);
  }
}

Port port(const Json& name, const Json& binding) {
  if (!binding.find("value")) {
    throw files::FormatError("The input " + storage::shown(name.text()) + " is no tensor.");
  }
  Port result{name.text(), storage::type_named(binding["type"].text()), {}, show_type(binding)};
  for (const Json& size : binding["shape"].array()) {
    result.shape.push_back({size.is<int64_t>() ? size.integer() : -1, show_expression(size), {}});
    list_symbols(size, result.shape.back().symbols);
  }
  return result;
}

void widen(std::vector<Port>& ports, const std::vector<Port>& others) {
  for (size_t i = 0; i < ports.size(); ++i) {
    std::vector<Port::Size>& shape = ports[i].shape;
    std::string sizes;
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      if (shape.size() != others[i].shape.size() ||
          shape[axis].text != others[i].shape[axis].text) {
        shape[axis] = {-1, "?", {}};
      }
      sizes += (axis ? ", " : "") + shape[axis].text;
    }
    std::string& description = ports[i].description;
    description = description.substr(0, description.find('[')) + "[" + sizes + "]";
  }
}

}  // namespace

Signature::Signature(const Stored& program) : Signature(*program.graph) {
  for (const auto& graph : std::span(program.graphs).subspan(1)) {
    const Signature other(*graph);
    widen(inputs, other.inputs);
    widen(outputs, other.outputs);
  }
}

Signature::Signature(const Graph& graph) {
  const Json json = Json::parse(graph.text);
  const Json& stage = json["stages"].array()[0];
  Bindings bindings;
  collect(json["weights"], bindings);
  collect(stage["inputs"], bindings);
  for (const Json& node : stage["nodes"].array()) {
    if (const Json* results = node.find("results")) {
      collect(*results, bindings);
    }
  }
  for (const Json& each : stage["inputs"].array()) {
    inputs.push_back(port(each["name"], each));
  }
  for (const Json& each : stage["outputs"].array()) {
    outputs.push_back(port(each["name"], *bindings.at(each["value"].integer())));
  }
}

}  // namespace fatwood::program
