// Elements of a tensor that indices pick: what indexing, gathering and scattering share.
#pragma once

#include "csrc/base/tensor.h"

namespace fatwood::kernels {

// Each place lies `offsets` elements past the same element of `base`.
struct Places {
  Tensor base;     // A view of the tensor, with a stride of 0 where the indices choose.
  Tensor offsets;  // Of int64. It broadcasts to the shape of `base`.
};

// Each index times `stride`, with a size of 1 where `indices` is expanded. It throws an IndexError
// for one that is outside a dimension of that size. If `wraps`, a negative one counts from the end.
Tensor offsets_of(const Tensor& indices, int64_t size, int64_t stride, bool wraps);

// Along one dimension, as in gather and scatter. The places have the shape of `indices`.
Places places_along(const Tensor& tensor, int64_t dim, const Tensor& indices);

// `out` has the type and the shape of the places.
void take(const Tensor& out, const Places& places);

enum class Combine : uint8_t { kReplace, kAdd, kMultiply, kMaximum, kMinimum };

// Broadcasts the values, and writes them in row-major order, so the last at a place wins.
void put(const Places& places, const Tensor& values, Combine combine = Combine::kReplace);

// The coordinates of the elements that are not 0, as int64[tensor's rank, count].
Tensor coordinates_of(const Tensor& tensor);

}  // namespace fatwood::kernels
