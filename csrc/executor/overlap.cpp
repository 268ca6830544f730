#include "csrc/executor/overlap.h"

#include "csrc/base/copy.h"

namespace fatwood::executor {
namespace {

using storage::shown;

// Addresses, since the C API gives each input a Memory of its own.
std::pair<int64_t, int64_t> extent_of(const Tensor& tensor) {
  const auto begin = reinterpret_cast<int64_t>(tensor.data());
  return {begin, begin + tensor.extent() * bytes_of(tensor.type())};
}

bool overlap(const Tensor& a, const Tensor& b) {
  if (a.device() != b.device() || a.numel() == 0 || b.numel() == 0) {
    return false;
  }
  const auto [a_begin, a_end] = extent_of(a);
  const auto [b_begin, b_end] = extent_of(b);
  if (a_end <= b_begin || b_end <= a_begin) {
    return false;
  }
  // They may still be interleaved, as two columns of a matrix are.
  const int64_t origin = std::min(a_begin, b_begin);
  const Tensor marks = full({std::max(a_end, b_end) - origin}, false, Type::kBool);
  const auto marks_of = [&](const Tensor& tensor) {
    Sizes sizes(tensor.sizes()), strides;
    for (const int64_t stride : tensor.strides()) {
      strides.push_back(stride * bytes_of(tensor.type()));
    }
    sizes.push_back(bytes_of(tensor.type()));
    strides.push_back(1);
    return marks.view(sizes, strides, extent_of(tensor).first - origin);
  };
  fill(marks_of(a), true);
  const Tensor seen = contiguous(marks_of(b));
  return std::ranges::count(std::span(seen.data<bool>(), seen.numel()), true) > 0;
}

}  // namespace

std::vector<AssumedApart> assumed_apart(const program::Graph& graph,
                                        const program::Effects& effects) {
  std::vector<AssumedApart> pairs;
  if (graph.inputs_may_overlap || graph.kind == program::Kind::kOptimizer) {
    return pairs;
  }
  for (const program::Input& input : graph.stages[0].inputs) {
    const auto consider = [&](program::Slot value, const std::string& name) {
      if (value != input.slot && (effects.writes(input.slot) || effects.writes(value))) {
        pairs.push_back({input.slot, value, shown(input.name) + " and " + shown(name)});
      }
    };
    if (input.form != program::Binding::Form::kTensor) {
      continue;
    }
    for (const program::Input& other : graph.stages[0].inputs) {
      if (other.form == program::Binding::Form::kTensor && other.slot > input.slot) {
        consider(other.slot, other.name);
      }
    }
    for (const program::Weight& weight : graph.weights) {
      if (!graph.stores(weight)) {  // No caller has the memory of the others.
        consider(weight.value, weight.name);
      }
    }
  }
  return pairs;
}

void check_apart(const AssumedApart& pair, const program::Frame& frame) {
  FATWOOD_CHECK_VALUE(
      !overlap(frame.values[pair.first], frame.values[pair.second]), pair.names,
      " share memory, the model changes one in place, and the program was optimized "
      "for separate tensors. Export it again, or give it a clone.");
}

}  // namespace fatwood::executor
