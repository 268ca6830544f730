#include "csrc/program/operator.h"

#include <algorithm>

namespace fatwood::program {

using files::FormatError;
using storage::Json;
using storage::shown;

Operator::Operator(std::string full_name, Json json)
    : name(std::move(full_name)), description(std::move(json)) {
  description.allow_keys(
      {"arguments", "results", "draws", "hides_effects", "squeezes", "uses_host"});
  const Scope nothing;
  for (const Json& argument : description["arguments"].array()) {
    argument.allow_keys({"name", "default", "written", "viewed"});
    if (argument.flag("written")) {
      written.push_back(parameters.size());
    }
    if (argument.flag("viewed")) {
      viewed.push_back(parameters.size());
    }
    Parameter& parameter = parameters.emplace_back(Parameter{argument["name"].text(), {}});
    if (const Json* fallback = argument.find("default")) {
      parameter.fallback.emplace(*fallback, nothing);
    }
  }
  results = description["results"].count();
  is_random = description.flag("draws");
  hides_effects = description.flag("hides_effects");
  squeezes = description.flag("squeezes");
  uses_host = description.flag("uses_host");
}

// By place, since torch renames an argument now and then, and adds new ones only at the end.
void Operator::add_effects_of(const Operator& other) {
  for (const auto list : {&Operator::written, &Operator::viewed}) {
    for (const size_t index : other.*list) {
      if (index < parameters.size() && !std::ranges::count(this->*list, index)) {
        (this->*list).push_back(index);
      }
    }
  }
  is_random |= other.is_random;
  hides_effects |= other.hides_effects;
  squeezes |= other.squeezes;
  uses_host |= other.uses_host;
}

std::optional<size_t> Operator::index_of(std::string_view parameter) const {
  const auto found = std::ranges::find(parameters, parameter, &Parameter::name);
  return found == parameters.end() ? std::nullopt : std::optional(found - parameters.begin());
}

Operators::Operators(const Json& descriptions) {
  for (const auto& [name, description] : descriptions.object()) {
    described_[name] = std::make_shared<const Operator>(name, description);
  }
}

std::shared_ptr<const Operator> Operators::find(const std::string& name) {
  if (const auto found = used_.find(name); found != used_.end()) {
    return found->second;
  }
  const auto described = described_.find(name);
  if (!provider()) {
    if (described == described_.end()) {
      throw FormatError("It does not describe the op " + shown(name) +
                        ", as the core needs it to. Export it again, with portable=True.");
    }
    return used_[name] = described->second;
  }
  // The provider may know of an effect that the file's writer did not.
  std::shared_ptr<const ProvidedOp> found = provider()->find(name);
  const Operator provided(name, found->describe());
  auto op =
      std::make_shared<Operator>(described == described_.end() ? provided : *described->second);
  op->add_effects_of(provided);
  op->provided = std::move(found);
  return used_[name] = std::move(op);
}

Operators Operators::unused() const {
  Operators copy;
  copy.described_ = used_;
  return copy;
}

}  // namespace fatwood::program
