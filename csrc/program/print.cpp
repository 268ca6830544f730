#include "csrc/program/print.h"

#include <unordered_map>

#include "csrc/files/text.h"
#include "csrc/program/expression.h"

namespace fatwood::program {
namespace {

using files::printable;
using storage::Json;

template <typename Items, typename Show>
std::string joined(const Items& items, Show show) {
  std::string text;
  const char* separator = "";
  for (const auto& item : items) {
    text += std::exchange(separator, ", ") + show(item);
  }
  return text;
}

// Such as "  # model.py:17 in encoder.norm".
std::string origin(const Json& node) {
  std::string text = node.find("source") ? " " + printable(node["source"].text()) : "";
  if (const Json* module = node.find("module"); module && !module->text().empty()) {
    text += " in " + printable(module->text());
  }
  return text.empty() ? "" : "  #" + text;
}

class Printer {
 public:
  std::string graph(const Json& json) {
    std::string text = json["kind"].text() + " program\n";
    for (const Json& weight : json["weights"].array()) {
      text += "  " + weight["role"].text() + " " + binding(weight) + "\n";
    }
    for (const Json& stage : json["stages"].array()) {
      text += "\n" + stage["name"].text() + "(" + bindings(stage["inputs"]) + "):\n";
      for (const Json& line : stage["nodes"].array()) {
        text += "  " + node(line) + origin(line) + "\n";
      }
      text +=
          "  return " + joined(stage["outputs"].array(), [&](const Json& output) {
            return printable(output["name"].text()) + "=" + names_.at(output["value"].integer());
          });
      text += "\n";
    }
    return text;
  }

 private:
  std::string bindings(const Json& list) {
    return joined(list.array(), [&](const Json& item) { return binding(item); });
  }

  std::string binding(const Json& json) {
    if (json.is_null()) {
      return "_";
    }
    if (json.is<Json::Array>()) {
      return "[" + bindings(json) + "]";
    }
    if (json.find("symbol")) {
      return printable(json["symbol"].text());
    }
    const std::string name =
        "%" + (json.find("name") ? printable(json["name"].text()) : std::to_string(unnamed_++));
    names_[json["value"].integer()] = name;
    return name + ": " + show_type(json);
  }

  std::string node(const Json& json) {
    if (json.find("guard")) {
      return "guard " + show_expression(json["guard"]);
    }
    std::string arguments = operands(json["args"]);
    if (const Json* keywords = json.find("kwargs")) {
      for (const auto& [name, value] : keywords->object()) {
        arguments += (arguments.empty() ? "" : ", ") + name + "=" + operand(value);
      }
    }
    const std::string results = bindings(json["results"]);
    return (results.empty() || results == "_" ? "" : results + " = ") + json["op"].text() + "(" +
           arguments + ")";
  }

  std::string operands(const Json& list) const {
    return joined(list.array(), [&](const Json& item) { return operand(item); });
  }

  std::string operand(const Json& json) const {
    if (json.is<Json::Array>()) {
      return "[" + operands(json) + "]";
    }
    if (!json.is<Json::Object>()) {
      return json.is_null() ? "none" : json.dump();
    }
    const auto& [tag, content] = json.object().at(0);
    return tag == "value"              ? names_.at(content.integer())
           : tag == "size"             ? show_expression(content)
           : content.is<std::string>() ? printable(content.text())
                                       : printable(tag) + content.dump();
  }

  std::unordered_map<int64_t, std::string> names_;
  size_t unnamed_ = 0;
};

}  // namespace

std::string show_type(const Json& binding) {
  if (binding.find("symbol")) {
    return "a number";
  }
  return binding["type"].text() + "[" + joined(binding["shape"].array(), show_expression) + "]";
}

std::string show_graph(const Json& graph) { return Printer().graph(graph); }

}  // namespace fatwood::program
