#include "csrc/training/state.h"

#include <algorithm>

#include "csrc/base/copy.h"

namespace fatwood::training {
namespace {

using storage::shown;

constexpr std::string_view kUses[] = {"parameter", "frozen", "buffer", "transient"};

}  // namespace

Use use_named(std::string_view name) {
  const auto* found = std::ranges::find(kUses, name);
  if (found == std::end(kUses)) {
    throw files::FormatError("It has the unknown role " + shown(name) + ".");
  }
  return static_cast<Use>(found - kUses);
}

std::string_view name_of(Use use) { return kUses[static_cast<size_t>(use)]; }

void LossScale::update(bool gradients_are_finite) {
  constexpr int64_t kGrowthInterval = 2000;
  if (!gradients_are_finite) {
    value = std::max(value / 2, 0x1p-126);
    good_steps = 0;
  } else if (++good_steps >= kGrowthInterval) {
    value = std::min(value * 2, 0x1p127);
    good_steps = 0;
  }
}

void State::add(Weight weight) {
  std::vector<std::string> names = weight.aliases;
  names.push_back(weight.name);
  for (const std::string& name : names) {
    if (!places_.emplace(name, weights_.size()).second) {
      throw files::FormatError("It has two weights named " + shown(name) + ".");
    }
  }
  weights_.push_back(std::move(weight));
}

Weight* State::find(const std::string& name) {
  const auto found = places_.find(name);
  return found == places_.end() ? nullptr : &weights_[found->second];
}

Weight& State::at(const std::string& name) {
  Weight* weight = find(name);
  FATWOOD_CHECK_VALUE(weight, "The checkpoint has no weight named ", shown(name),
                      ". Use a name from the model's state_dict.");
  return *weight;
}

void State::check_assignable(const std::string& name, const Tensor& data) {
  const Tensor& target = at(name).data;
  FATWOOD_CHECK_VALUE(data.sizes() == target.sizes() && can_cast(data.type(), target.type()),
                      shown(name), " is ", describe(target), ", and cannot be set from ",
                      describe(data), ".");
}

void State::assign(const std::string& name, const Tensor& data) {
  check_assignable(name, data);
  copy(at(name).data, data);
  ++revision;
}

void State::drop_gradients() {
  for (Weight& weight : weights_) {
    weight.gradient.reset();
  }
  resets_gradients = false;
}

void State::place_on(Device device) {
  FATWOOD_CHECK_VALUE(device_.value_or(device) == device, "The checkpoint is in use on ", *device_,
                      ". Load it again for a Module on ", device, ".");
  const auto move = [&](Tensor& tensor) { tensor = moved_to(tensor, device); };
  for (Weight& weight : weights_) {
    move(weight.data);
    move(weight.gradient);
  }
  if (optimizer) {
    for (auto& [name, moment] : optimizer->moments) {
      move(moment);
    }
  }
  device_ = device;
}

}  // namespace fatwood::training
