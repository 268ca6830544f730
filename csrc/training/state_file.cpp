#include "csrc/training/state_file.h"

#include <cmath>

#include "csrc/program/adapter.h"

namespace fatwood::training {
namespace {

using files::FormatError;
using storage::Json;
using storage::shown;

const std::string kGradient = "gradient/";
const std::string kOptimizer = "optimizer/";

// Without a prefix, a tensor's name is its key in the module's state_dict.
std::string key_of(const Weight& weight) {
  return weight.use == Use::kTransient ? "transient/" + weight.name : weight.name;
}

// Leaves room to count on.
int64_t counter(const Json& json) {
  if (json.count() > INT64_MAX / 2) {
    json.refuse("a number of steps");
  }
  return json.count();
}

double rate(const Json& json) {
  if (!(std::isfinite(json.real()) && json.real() >= 0)) {
    json.refuse("a finite number of at least 0");
  }
  return json.real();
}

Weight read_weight(const Json& json, storage::TensorFile& file) {
  json.allow_keys({"name", "role", "aliases"});
  Weight weight{json["name"].text(), {}, use_named(json["role"].text()), {}, {}};
  for (const Json& alias : json["aliases"].array()) {
    weight.aliases.push_back(alias.text());
  }
  weight.data = file.take(key_of(weight));
  if (file.tensors.contains(kGradient + weight.name)) {
    weight.gradient = file.take(kGradient + weight.name);
    if (weight.gradient.sizes() != weight.data.sizes() ||
        weight.gradient.type() != weight.data.type()) {
      throw FormatError("The gradient of " + shown(weight.name) + " does not fit it.");
    }
  }
  return weight;
}

State read(storage::TensorFile file) {
  const Json json = Json::parse(file.description);
  json.allow_keys(
      {"weights", "properties", "seed", "train_steps", "loss_scale", "optimizer", "base"});
  State state;
  state.base = json.find("base") ? json["base"].text() : "";
  for (const Json& each : json["weights"].array()) {
    state.add(read_weight(each, file));
  }
  for (const auto& [name, value] : json["properties"].object()) {
    state.properties[name] = value.is<int64_t>() ? Property(value.integer())
                             : value.is_real()   ? Property(value.real())
                                                 : Property(value.text());
  }
  state.seed = json["seed"].integer();
  state.train_steps = counter(json["train_steps"]);
  const Json& scale = json["loss_scale"];
  scale.allow_keys({"value", "good_steps"});
  state.loss_scale = {rate(scale["value"]), counter(scale["good_steps"])};
  if (const Json* optimizer = json.find("optimizer")) {
    optimizer->allow_keys({"step", "learning_rate"});
    state.optimizer = {counter((*optimizer)["step"]), rate((*optimizer)["learning_rate"]), {}};
  }
  for (const auto& [name, tensor] : file.tensors) {
    if (!state.optimizer || !name.starts_with(kOptimizer)) {
      throw FormatError("It has the tensor " + shown(name) + ", which it does not describe.");
    }
    state.optimizer->moments[name.substr(kOptimizer.size())] = tensor;
  }
  return state;
}

}  // namespace

State load_state(const std::string& path) {
  files::InputFile input(path);
  return storage::reading(
      path, [&] { return read(storage::read_tensor_file(input, program::kCheckpoint)); });
}

void save_state(const State& state, const std::string& path, bool with_optimizer) {
  const bool with_gradients =
      with_optimizer && !state.resets_gradients && !state.gradients_consumed;
  storage::TensorFile file;
  Json::Array weights;
  for (const Weight& weight : state.weights()) {
    weights.push_back(
        Json::Object{{"name", weight.name},
                     {"role", std::string(name_of(weight.use))},
                     {"aliases", Json::Array(weight.aliases.begin(), weight.aliases.end())}});
    file.add(key_of(weight), weight.data);
    if (with_gradients && weight.gradient.defined()) {
      file.add(kGradient + weight.name, weight.gradient);
    }
  }
  Json::Object properties;
  for (const auto& [name, value] : state.properties) {
    properties.emplace_back(name, std::visit([](const auto& each) { return Json(each); }, value));
  }
  Json::Object description{
      {"weights", std::move(weights)},
      {"properties", std::move(properties)},
      {"seed", state.seed},
      {"train_steps", state.train_steps},
      {"loss_scale", Json::Object{{"value", state.loss_scale.value},
                                  {"good_steps", state.loss_scale.good_steps}}}};
  if (with_optimizer && state.optimizer) {
    description.emplace_back("optimizer",
                             Json::Object{{"step", state.optimizer->step},
                                          {"learning_rate", state.optimizer->learning_rate}});
    for (const auto& [name, moment] : state.optimizer->moments) {
      file.add(kOptimizer + name, moment);
    }
  }
  if (!state.base.empty()) {
    description.emplace_back("base", state.base);
  }
  file.description = Json(std::move(description)).dump();
  storage::write_tensor_file(path, {program::kCheckpoint.kind, state.base.empty() ? 1 : 2}, file);
}

}  // namespace fatwood::training
