// Indexing with lists of tensors, as in x[rows, :, mask], and with masks.
#include <utility>

#include "csrc/base/copy.h"
#include "csrc/kernels/registry.h"
#include "csrc/kernels/tensors/elementwise.h"
#include "csrc/kernels/tensors/layouts.h"
#include "csrc/kernels/tensors/places.h"
#include "csrc/kernels/tensors/views.h"

namespace fatwood::kernels {
namespace {

// One for each dimension, undefined where there is none. A mask becomes its coordinates.
TensorList indices_for(const Tensor& tensor, std::span<const Argument> given) {
  TensorList indices;
  for (const Argument& item : given) {
    const Tensor index = item.is_none() ? Tensor() : item.tensor();
    const bool is_mask = index.type() == Type::kBool || index.type() == Type::kUInt8;
    const size_t used = indices.size(), taken = is_mask ? index.dim() : 1;
    FATWOOD_CHECK_INDEX(used + taken <= tensor.sizes().size(),
                        "There are too many indices for the shape ", tensor.sizes(), ".");
    if (!is_mask) {
      indices.push_back(index);
      continue;
    }
    FATWOOD_CHECK_INDEX(
        taken > 0 && std::ranges::equal(index.sizes(), tensor.sizes().subspan(used, taken)),
        "A mask of shape ", index.sizes(), " does not fit the shape ", tensor.sizes(),
        " at dimension ", used, ".");
    const Tensor coordinates = coordinates_of(index);
    for (size_t dim = 0; dim < taken; ++dim) {
      indices.push_back(selected(coordinates, 0, dim));
    }
  }
  indices.resize(tensor.dim());
  return indices;
}

// The dimensions of the indices replace those that they index, or come first if those are apart.
// It gives each index the dimensions of size 1 that make it broadcast to the places.
Places places_of(const Tensor& tensor, TensorList& indices) {
  Sizes picked, sizes, strides;
  int64_t before = -1;
  for (int64_t dim = 0; dim < tensor.dim(); ++dim) {
    if (indices[dim].defined()) {
      picked = broadcast(picked, indices[dim].sizes());
      before = before < 0 || before == std::ssize(sizes) ? sizes.size() : 0;
    } else {
      sizes.push_back(tensor.sizes()[dim]), strides.push_back(tensor.strides()[dim]);
    }
  }
  FATWOOD_CHECK_INDEX(before >= 0, "There must be at least one index.");
  const size_t after = sizes.size() - before;
  for (const int64_t size : picked) {
    sizes.insert(before, size), strides.insert(before++, 0);
  }
  Places places{tensor.view(sizes, strides, tensor.offset()), {}};
  const bool picks_any = std::ranges::find(picked, 0) == picked.end();
  for (int64_t dim = 0; dim < tensor.dim(); ++dim) {
    Tensor& index = indices[dim];
    if (!index.defined()) {
      continue;
    }
    Sizes own_sizes(index.sizes()), own_strides(index.strides());
    own_sizes.resize(index.dim() + after, 1);
    own_strides.resize(index.dim() + after, index.dim() ? index.stride(-1) : 1);
    index = index.view(own_sizes, own_strides, index.offset());
    const Tensor offsets =
        offsets_of(picks_any ? index : index.view(sizes, Sizes(sizes.size(), 1), 0),
                   tensor.sizes()[dim], tensor.strides()[dim], true);
    if (const Tensor earlier = std::exchange(places.offsets, offsets); earlier.defined()) {
      places.offsets = empty(broadcast(earlier.sizes(), offsets.sizes()), Type::kInt64);
      apply(FATWOOD_INTEGERS(ring(a) + b), Type::kInt64, places.offsets, {&earlier, &offsets});
    }
  }
  return places;
}

Places places_of(const Tensor& tensor, std::span<const Argument> given) {
  TensorList indices = indices_for(tensor, given);
  return places_of(tensor, indices);
}

bool index(Call& call) {
  const Tensor& input = call[0].tensor();
  TensorList indices = indices_for(input, call[1].items());
  const Places places = places_of(input, indices);
  SmallVector<Argument, 6> operands{&places.base};
  for (const Tensor& index : indices) {
    if (index.defined()) {
      operands.push_back(&index);
    }
  }
  const Ints sizes = places.base.sizes();
  take(call.make(0, sizes, input.type(), strides_following(sizes, operands)), places);
  return true;
}

template <bool kInPlace>
bool index_put(Call& call) {
  const Tensor& input = call[0].tensor();
  const Tensor& target =
      kInPlace ? input : call.make(0, input.sizes(), input.type(), strides_like(input));
  if (!kInPlace) {
    copy(target, input);
  }
  put(places_of(target, call[1].items()),
      call[2].is_tensor() ? apart_from(target, call[2].tensor())
                          : full({}, call[2].number(), input.type()),
      call[3].boolean() ? Combine::kAdd : Combine::kReplace);
  return true;
}

bool nonzero(Call& call) {
  const Tensor found = permuted(coordinates_of(call[0].tensor()), {1, 0});
  copy(call.make(0, found.sizes(), Type::kInt64, found.strides()), found);
  return true;
}

// Those of the tensor's elements where the mask, which it broadcasts, is true.
Places masked_places(const Tensor& tensor, const Tensor& mask) {
  FATWOOD_CHECK_TYPE(mask.type() == Type::kBool, "A mask must be bool, and is ", mask.type(), ".");
  const Tensor whole = tensor.dim() ? tensor : unsqueezed(tensor, 0);
  const Tensor full_mask = expanded(mask, whole.sizes());
  const Argument index(&full_mask);
  return places_of(whole, {&index, 1});
}

Sizes broadcast_with_mask(const Call& call) {
  return broadcast(call[0].tensor().sizes(), call[1].tensor().sizes());
}

Places selection(const Call& call) {
  return masked_places(expanded(call[0].tensor(), broadcast_with_mask(call)), call[1].tensor());
}

bool masked_select(Call& call) {
  const Places places = selection(call);
  take(call.make(0, places.base.sizes(), places.base.type()), places);
  return true;
}

// The first elements of a dense tensor, one for each place.
Tensor leading(const Tensor& source, const Places& places) {
  FATWOOD_CHECK(places.base.numel() <= source.numel(), "The mask picks ", places.base.numel(),
                " elements, and the source has only ", source.numel(), ".");
  return source.view(places.base.sizes(), {}, source.offset());
}

template <bool kInPlace>
bool masked_scatter(Call& call) {
  const Tensor& input = call[0].tensor();
  const Tensor& target =
      kInPlace ? writable(input) : call.make(0, broadcast_with_mask(call), input.type());
  if (!kInPlace) {
    copy(target, input);
  }
  const Places places = masked_places(target, call[1].tensor());
  put(places, leading(contiguous(apart_from(target, call[2].tensor())), places));
  return true;
}

bool masked_scatter_backward(Call& call) {
  const Places places = selection(call);
  const Tensor& result = call.make(0, call[2].integers(), places.base.type());
  fill(result, 0);
  take(leading(result, places), places);
  return true;
}

const Registration rows{
    {"aten::index.Tensor", 2, kComputed, index},
    {"aten::_unsafe_index.Tensor", 2, kComputed, index},
    {"aten::index_put", 4, kComputed, index_put<false>},
    {"aten::_unsafe_index_put", 4, kComputed, index_put<false>},
    {"aten::index_put_", 4, kComputed, index_put<true>},
    {"aten::_index_put_impl_", 5, kComputed, index_put<true>},
    {"aten::nonzero", 1, kComputed, nonzero},
    {"aten::masked_select", 2, kComputed, masked_select},
    {"aten::masked_scatter", 3, kComputed, masked_scatter<false>},
    {"aten::masked_scatter_", 3, kComputed, masked_scatter<true>},
    {"aten::masked_scatter_backward", 3, kComputed, masked_scatter_backward},
};

}  // namespace
}  // namespace fatwood::kernels
