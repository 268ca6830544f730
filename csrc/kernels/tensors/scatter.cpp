// Indexing along one dimension. Each op's arguments begin with (self, dim, index).
#include <cmath>
#include <utility>

#include "csrc/base/copy.h"
#include "csrc/kernels/registry.h"
#include "csrc/kernels/tensors/elementwise.h"
#include "csrc/kernels/tensors/layouts.h"
#include "csrc/kernels/tensors/places.h"
#include "csrc/kernels/tensors/views.h"

namespace fatwood::kernels {
namespace {

// As in torch, no indices fit any tensor.
bool has_indices(const Call& call) {
  dimension_of(call[1].integer(), call[0].tensor().dim());
  return call[2].tensor().numel() > 0;
}

Places element_places(const Tensor& tensor, const Call& call) {
  return places_along(tensor, call[1].integer(), call[2].tensor());
}

// A whole slice for each of a list of indices.
Places slice_places(const Tensor& tensor, const Call& call, bool wraps = false) {
  const Tensor& indices = call[2].tensor();
  const int64_t dim = dimension_of(call[1].integer(), tensor.dim());
  FATWOOD_CHECK_INDEX(indices.dim() <= 1 && (tensor.dim() > 0 || indices.numel() == 1),
                      "Indices of shape ", indices.sizes(), " do not list slices of the shape ",
                      tensor.sizes(), ".");
  if (tensor.dim() == 0) {
    return {tensor, offsets_of(indices.view({}, {}, indices.offset()), 1, 0, wraps)};
  }
  Sizes sizes(tensor.sizes()), strides(tensor.strides()), column(tensor.dim() - dim, 1);
  const Tensor offsets = offsets_of(indices, std::exchange(sizes[dim], indices.numel()),
                                    std::exchange(strides[dim], 0), wraps);
  column[0] = offsets.numel();
  return {tensor.view(sizes, strides, tensor.offset()), offsets.view(column, {}, offsets.offset())};
}

bool gather(Call& call) {
  const Tensor& input = call[0].tensor();
  const Tensor& result = call.make(0, call[2].tensor().sizes(), input.type());
  if (has_indices(call)) {
    take(result, element_places(input, call));
  }
  return true;
}

bool index_select(Call& call) {
  const Places places = slice_places(call[0].tensor(), call);
  take(call.make(0, places.base.sizes(), places.base.type()), places);
  return true;
}

// The fourth argument, which is a number or has a slice for each index.
Tensor slices_for(const Places& places, const Tensor& target, const Call& call) {
  if (!call[3].is_tensor()) {
    return full({}, call[3].number(), target.type());
  }
  const Tensor& source = call[3].tensor();
  const bool is_one = source.numel() == 1 && places.base.numel() == 1;
  FATWOOD_CHECK(is_one || source.sizes() == places.base.sizes(), "A source of shape ",
                source.sizes(), " does not fit slices of shape ", places.base.sizes(), ".");
  return apart_from(target, is_one ? source.view({}, {}, source.offset()) : source);
}

void index_copy(const Tensor& target, const Call& call) {
  const Places places = slice_places(target, call);
  put(places, slices_for(places, target, call));
}

void index_fill(const Tensor& target, const Call& call) {
  const Scalar value = call[3].is_tensor() ? item(call[3].tensor()) : call[3].number();
  put(slice_places(target, call, true), full({}, value, target.type()));
}

constexpr Loops kMultiply = formula("mul") | FATWOOD_INTEGERS(ring(a) * b);

void index_add(const Tensor& target, const Call& call) {
  const Places places = slice_places(target, call);
  Tensor terms = slices_for(places, target, call);
  if (call[4].real() != 1) {
    const Tensor given = std::exchange(terms, empty(terms.sizes(), terms.type()));
    apply(kMultiply, terms.type(), terms, {&given, call[4]});
  }
  put(places, terms, Combine::kAdd);
}

// The fourth argument, which is a number or is at least as large as the indices.
Tensor elements_for(const Tensor& target, const Call& call) {
  if (!call[3].is_tensor()) {
    return full({}, call[3].number(), target.type());
  }
  const Tensor &indices = call[2].tensor(), &source = call[3].tensor();
  const bool is_one =
      indices.numel() == 1 && source.numel() > 0 && indices.dim() + source.dim() < 2;
  FATWOOD_CHECK(is_one || std::ranges::equal(indices.sizes(), source.sizes(), std::less_equal()),
                "A source of shape ", source.sizes(), " does not cover indices of shape ",
                indices.sizes(), ".");
  return apart_from(target, is_one
                                ? source.view({}, {}, source.offset())
                                : source.view(indices.sizes(), source.strides(), source.offset()));
}

template <Combine kCombine>
void scatter(const Tensor& target, const Call& call) {
  if (has_indices(call)) {
    put(element_places(target, call), elements_for(target, call), kCombine);
  }
}

void scatter_with(const Tensor& target, const Call& call) {
  const std::string_view name = call[4].text();
  FATWOOD_CHECK(name == "add" || name == "multiply", "scatter can add or multiply, but not ", name,
                ".");
  (name == "add" ? scatter<Combine::kAdd> : scatter<Combine::kMultiply>)(target, call);
}

// An integer mean is rounded down.
constexpr Loops kMean = formula("div") | FATWOOD_INTEGERS(a / b - (a % b < 0));

void scatter_reduce(const Tensor& target, const Call& call) {
  constexpr std::pair<std::string_view, Combine> kWays[] = {{"sum", Combine::kAdd},
                                                            {"mean", Combine::kAdd},
                                                            {"prod", Combine::kMultiply},
                                                            {"amax", Combine::kMaximum},
                                                            {"amin", Combine::kMinimum}};
  const std::string_view name = call[4].text();
  const auto* const way = std::ranges::find(kWays, name, [](const auto& way) { return way.first; });
  FATWOOD_CHECK(way != std::end(kWays),
                "The reduction must be sum, mean, prod, amax or amin, and is ", name, ".");
  if (!has_indices(call)) {
    return;
  }
  const Combine combine = way->second;
  const bool includes_self = call[5].boolean();
  const Places places = element_places(target, call);
  const Tensor values = elements_for(target, call);
  Tensor counts;
  if (name == "mean") {
    counts = full(target.sizes(), 1, Type::kInt64);
    const Places counted = element_places(counts, call);
    put(counted, full({}, includes_self, Type::kInt64));
    put(counted, full({}, 1, Type::kInt64), Combine::kAdd);
  }
  if (!includes_self) {  // An extreme can start from any of its candidates.
    const bool is_extreme = combine == Combine::kMaximum || combine == Combine::kMinimum;
    put(places, is_extreme ? values : full({}, combine == Combine::kMultiply, target.type()));
  }
  put(places, values, combine);
  if (counts.defined()) {
    apply(kMean, target.type(), target, {&target, &counts});
  }
}

using Change = void(const Tensor& target, const Call& call);

template <Change* kChange>
bool in_place(Call& call) {
  kChange(writable(call[0].tensor()), call);
  return true;
}

template <Change* kChange>
bool on_copy(Call& call) {
  const Tensor& input = call[0].tensor();
  const Tensor& result = call.make(0, input.sizes(), input.type(),
                                   kChange == index_fill ? strides_like(input) : Sizes());
  copy(result, input);
  kChange(result, call);
  return true;
}

const Registration rows{
    {"aten::gather", 4, kComputed, gather},
    {"aten::index_select", 3, kComputed, index_select},
    {"aten::index_add", 5, kComputed, on_copy<index_add>},
    {"aten::index_add_", 5, kComputed, in_place<index_add>},
    {"aten::index_copy", 4, kComputed, on_copy<index_copy>},
    {"aten::index_copy_", 4, kComputed, in_place<index_copy>},
    {"aten::index_fill.int_Scalar", 4, kComputed, on_copy<index_fill>},
    {"aten::index_fill_.int_Scalar", 4, kComputed, in_place<index_fill>},
    {"aten::index_fill.int_Tensor", 4, kComputed, on_copy<index_fill>},
    {"aten::index_fill_.int_Tensor", 4, kComputed, in_place<index_fill>},
    {"aten::scatter.src", 4, kComputed, on_copy<scatter<Combine::kReplace>>},
    {"aten::scatter_.src", 4, kComputed, in_place<scatter<Combine::kReplace>>},
    {"aten::scatter.value", 4, kComputed, on_copy<scatter<Combine::kReplace>>},
    {"aten::scatter_.value", 4, kComputed, in_place<scatter<Combine::kReplace>>},
    {"aten::scatter.reduce", 5, kComputed, on_copy<scatter_with>},
    {"aten::scatter_.reduce", 5, kComputed, in_place<scatter_with>},
    {"aten::scatter.value_reduce", 5, kComputed, on_copy<scatter_with>},
    {"aten::scatter_.value_reduce", 5, kComputed, in_place<scatter_with>},
    {"aten::scatter_add", 4, kComputed, on_copy<scatter<Combine::kAdd>>},
    {"aten::scatter_add_", 4, kComputed, in_place<scatter<Combine::kAdd>>},
    {"aten::scatter_reduce.two", 6, kComputed, on_copy<scatter_reduce>},
    {"aten::scatter_reduce_.two", 6, kComputed, in_place<scatter_reduce>},
};

}  // namespace
}  // namespace fatwood::kernels
