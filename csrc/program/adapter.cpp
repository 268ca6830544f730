#include "csrc/program/adapter.h"

namespace fatwood::program {
namespace {

using files::FormatError;
using storage::shown;

std::string named(const std::string& base) {
  return base.empty() ? "no base" : "the base " + shown(base);
}

storage::Tensors take_weights(const Stored& program, const storage::TensorFile& file) {
  const storage::Json json = storage::Json::parse(file.description);
  if (program.graph->base.empty()) {
    throw FormatError("The program takes no adapter. Export the model with an adapter in it.");
  }
  storage::Tensors taken;
  for (const auto& graph : program.all) {
    for (const Weight& weight : graph->weights) {
      const auto found = file.tensors.find(weight.name);
      if (found == file.tensors.end() && weight.role == Role::kParameter) {
        throw FormatError("It lacks " + shown(weight.name) +
                          ". Train an adapter with the settings of the one that was exported.");
      }
      if (found != file.tensors.end() && weight.role != Role::kState) {
        check_fits(weight, found->second, "the adapter");
        taken.insert(*found);
      }
    }
  }
  for (const storage::Json& weight : json["weights"].array()) {
    if (weight["role"].text() == "parameter" && !taken.contains(weight["name"].text())) {
      throw FormatError("The program has no place for " + shown(weight["name"].text()) +
                        ". Export the model with an adapter of the same settings.");
    }
  }
  check_base(*program.graph, json.find("base") ? json["base"].text() : "");
  return taken;
}

}  // namespace

void check_base(const Graph& graph, const std::string& base) {
  if (graph.base != base) {
    throw FormatError("The checkpoint has " + named(base) + ", and the program has " +
                      named(graph.base) +
                      ". Use files that were made from the same model, with the same lora_alpha.");
  }
}

storage::Tensors read_adapter(const Stored& program, const std::string& path) {
  files::InputFile input(path);
  return storage::reading(
      path, [&] { return take_weights(program, storage::read_tensor_file(input, kCheckpoint)); });
}

}  // namespace fatwood::program
