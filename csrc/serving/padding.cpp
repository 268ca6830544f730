#include "csrc/serving/padding.h"

#include <algorithm>

#include "csrc/base/copy.h"

namespace fatwood::serving {
namespace {

using program::Port;
using storage::shown;

constexpr int64_t kLongest = 1 << 20;

[[clang::minsize]] size_t input_named(const std::vector<Port>& inputs, const std::string& name,
                                      const char* option) {
  const auto found = std::ranges::find(inputs, name, &Port::name);
  std::string names;
  for (const Port& input : inputs) {
    names += (names.empty() ? "" : ", ") + shown(input.name);
  }
  FATWOOD_CHECK_VALUE(found != inputs.end(), option, " names ", shown(name),
                      ", and the program's inputs are ", names, ".");
  return found - inputs.begin();
}

[[clang::minsize]] size_t find_mask(const std::vector<Port>& inputs, const std::string& name) {
  if (!name.empty()) {
    return input_named(inputs, name, "mask");
  }
  auto found = std::ranges::find(inputs, "attention_mask", &Port::name);
  if (found == inputs.end()) {
    const auto is_mask = [](const Port& port) { return port.name.ends_with("mask"); };
    FATWOOD_CHECK_VALUE(
        std::ranges::count_if(inputs, is_mask) == 1,
        "Padding needs a mask, and the names of the program's inputs do not tell "
        "which it is. Name it with the option `mask`, or leave out length_buckets.");
    found = std::ranges::find_if(inputs, is_mask);
  }
  return found - inputs.begin();
}

[[clang::minsize]] std::vector<Axes> axes_of(const std::vector<Port>& ports,
                                             const std::string& length, const char* kind) {
  std::vector<Axes> all;
  for (const Port& port : ports) {
    Axes& axes = all.emplace_back();
    for (int64_t axis = 0; axis < std::ssize(port.shape); ++axis) {
      if (std::ranges::count(port.shape[axis].symbols, length)) {
        FATWOOD_CHECK_VALUE(port.shape[axis].text == length, "The ", kind, " ", shown(port.name),
                            " is ", port.description, ". For padding, a size must be the length ",
                            shown(length), " itself, or not depend on it.");
        axes.push_back(axis);
      }
    }
  }
  return all;
}

}  // namespace

[[clang::minsize]] Padding::Padding(const Joining& joining, const PaddingOptions& options)
    : buckets(options.buckets) {
  FATWOOD_CHECK_VALUE(
      buckets.front() >= 1 && buckets.back() <= kLongest &&
          std::ranges::adjacent_find(buckets, std::greater_equal()) == buckets.end(),
      "length_buckets is ", Ints(buckets), ", and its lengths must rise, and be from 1 to ",
      kLongest, ".");
  FATWOOD_CHECK_VALUE(joining.why_not().empty(), "Padding is for requests that can be joined. ",
                      joining.why_not());
  const program::Signature& signature = joining.signature();
  mask = find_mask(signature.inputs, options.mask);
  const Port& port = signature.inputs[mask];
  mask_axis = joining.input_axes()[mask] == 0;
  FATWOOD_CHECK_VALUE(port.shape.size() == 2 &&
                          port.shape[mask_axis].symbols == std::vector{port.shape[mask_axis].text},
                      "The mask ", shown(port.name), " is ", port.description,
                      ", and must have two sizes, the batch and a symbolic length. Export it with "
                      "dynamic_shapes, and one Dim for the length of every input.");
  input_axes = axes_of(signature.inputs, port.shape[mask_axis].text, "input");
  output_axes = axes_of(signature.outputs, port.shape[mask_axis].text, "output");

  values.resize(input_axes.size());
  for (const auto& [name, given] : options.values) {
    const size_t input = input_named(signature.inputs, name, "pad_values");
    const Type type = signature.inputs[input].type;
    FATWOOD_CHECK_VALUE(!input_axes[input].empty(), "pad_values names ", shown(name),
                        ", which does not have the mask's length, and so is not padded.");
    FATWOOD_CHECK_VALUE(kFloats.has(type) || item(full({}, given, type)).real() == given.real(),
                        "pad_values has ", given, " for ", shown(name), ", which is ", type, ".");
    values[input] = given;
  }
}

std::optional<size_t> Padding::bucket_of(int64_t length) const {
  if (length < shortest || length > buckets.back()) {
    return {};
  }
  return std::ranges::lower_bound(buckets, length) - buckets.begin();
}

int64_t Padding::length_of(const TensorList& inputs) const {
  const int64_t length = inputs[mask].dim() == 2 ? inputs[mask].size(mask_axis) : 0;
  for (size_t i = 0; i < inputs.size(); ++i) {
    for (const int64_t axis : input_axes[i]) {
      if (axis >= inputs[i].dim() || inputs[i].size(axis) != length) {
        return 0;
      }
    }
  }
  if (!bucket_of(length)) {
    return 0;
  }
  // A place that its own mask hides may have nothing to attend to, as on the left of a causal
  // model. It then gets the mean of all places, which more padding would change.
  const Tensor marks = contiguous(inputs[mask], Type::kFloat64);
  return std::count(marks.data<double>(), marks.data<double>() + marks.numel(), token().real()) ==
                 marks.numel()
             ? length
             : 0;
}

Tensor Padding::part(Tensor padded, const Axes& axes, int64_t length) const {
  for (const int64_t axis : axes) {
    padded = padded.narrow(axis, is_on_left ? padded.size(axis) - length : 0, length);
  }
  return padded;
}

}  // namespace fatwood::serving
