#include "csrc/training/inference.h"

#include <algorithm>

#include "csrc/program/prune.h"

namespace fatwood::training {

using storage::Json;
using storage::shown;

program::Graph inference_graph(const program::Graph& eval, const std::vector<std::string>& names) {
  const std::vector<program::Output>& all = eval.stages[0].outputs;
  Json json = Json::parse(eval.text);
  Json& outputs = json["stages"].array()[0]["outputs"];

  Json::Array chosen;
  std::string known;
  for (size_t i = 0; i < all.size(); ++i) {
    known += (i ? ", " : "") + shown(all[i].name);
    if (names.empty() && (all[i].name != "loss" || all.size() == 1)) {
      chosen.push_back(outputs.array()[i]);
    }
  }
  for (const std::string& name : names) {
    const auto found = std::ranges::find(all, name, &program::Output::name);
    FATWOOD_CHECK_VALUE(found != all.end(), "The model has no output named ", shown(name),
                        ". It has ", known, ".");
    FATWOOD_CHECK_VALUE(std::ranges::count(names, name) == 1, shown(name), " is named twice.");
    chosen.push_back(outputs.array()[found - all.begin()]);
  }
  outputs = std::move(chosen);
  json["kind"] = "inference";
  json["settings"] = Json::Object{{"direct", eval.direct},
                                  {"portable", eval.portable},
                                  {"inputs_may_overlap", eval.inputs_may_overlap}};
  if (!eval.base.empty()) {
    json["settings"].object().emplace_back("base", eval.base);
  }
  return program::prune(eval.rewritten(json.dump()), /*drop_inputs=*/true);
}

}  // namespace fatwood::training
