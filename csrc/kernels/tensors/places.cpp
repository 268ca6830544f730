#include "csrc/kernels/tensors/places.h"

#include <utility>

#include "csrc/base/copy.h"
#include "csrc/base/threads.h"
#include "csrc/kernels/tensors/layouts.h"
#include "ops/isa.h"

namespace fatwood::kernels {
namespace {

// Steps are in elements: of the places' base, of their offsets, and of the plain tensor.
struct Axis {
  int64_t size, base_step, offset_step, plain_step;
};

// Handles a stretch of the innermost axis.
using Run = void(void* base, const int64_t* offsets, void* plain, Axis axis, Combine combine);

template <typename T>
void take_run(void* base, const int64_t* offsets, void* plain, Axis axis, Combine) {
  const T* const from = static_cast<T*>(base);
  T* const to = static_cast<T*>(plain);
  if (axis.offset_step == 0 && axis.base_step == 1 && axis.plain_step == 1) {
    return void(std::copy_n(from + *offsets, axis.size, to));
  }
#pragma GCC unroll 1
  for (int64_t i = 0; i < axis.size; ++i) {
    to[i * axis.plain_step] = from[i * axis.base_step + offsets[i * axis.offset_step]];
  }
}

template <typename T>
T combined(T old, T value, Combine combine) {
  using Wide = std::conditional_t<std::is_class_v<T>, float, T>;
  using Ring = std::conditional_t<std::is_integral_v<T>, uint64_t, Wide>;
  switch (combine) {
    case Combine::kAdd:
      return T(Ring(old) + Ring(value));
    case Combine::kMultiply:
      return T(static_cast<Ring>(Ring(old) * Ring(value)));
    case Combine::kMaximum:
      return ops::maximum(old, value);
    case Combine::kMinimum:
      return ops::minimum(old, value);
    default:
      return value;
  }
}

template <typename T>
void put_run(void* base, const int64_t* offsets, void* plain, Axis axis, Combine combine) {
  T* const to = static_cast<T*>(base);
  const T* const from = static_cast<T*>(plain);
  if (axis.offset_step == 0 && axis.base_step == 1 && axis.plain_step == 1) {
    if (combine == Combine::kReplace) {
      return void(std::copy_n(from, axis.size, to + *offsets));
    }
    if constexpr (std::is_same_v<T, float>) {
      if (combine == Combine::kAdd) {
        return void(
            std::transform(from, from + axis.size, to + *offsets, to + *offsets, std::plus()));
      }
    }
  }
#pragma GCC unroll 1
  for (int64_t i = 0; i < axis.size; ++i) {
    T& place = to[i * axis.base_step + offsets[i * axis.offset_step]];
    place = combined(place, from[i * axis.plain_step], combine);
  }
}

// `order` has the dimensions from the innermost out. It uses threads only if `shares`.
void visit(const Places& places, void* base, const Tensor& plain, void* plain_data, Ints order,
           Run* run, Combine combine, bool shares) {
  const Ints sizes = places.base.sizes();
  SmallVector<Axis, 5> axes;
  for (const int64_t dim : order) {
    const Axis axis{sizes[dim], places.base.strides()[dim],
                    broadcast_stride(places.offsets, sizes, dim),
                    broadcast_stride(plain, sizes, dim)};
    Axis* const last = axes.empty() ? nullptr : &axes.back();
    if (last && axis.base_step == last->size * last->base_step &&
        axis.offset_step == last->size * last->offset_step &&
        axis.plain_step == last->size * last->plain_step) {
      last->size *= axis.size;
    } else {
      axes.push_back(axis);
    }
  }
  axes.resize(std::max<size_t>(axes.size(), 1), {1, 0, 0, 0});
  const int64_t* const offsets = places.offsets.data<int64_t>();
  const int64_t bytes = bytes_of(plain.type()), total = places.base.numel();
  parallel_for(0, total, shares ? grain(2) : total, [&](int64_t begin, int64_t end) {
    while (begin < end) {
      int64_t rest = begin, in_base = 0, in_offsets = 0, in_plain = 0;
      Axis stretch = axes[0];
      for (const Axis& axis : axes) {
        const int64_t further = rest < axis.size ? 0 : rest / axis.size;
        const int64_t place = std::exchange(rest, further) - further * axis.size;
        in_base += place * axis.base_step;
        in_offsets += place * axis.offset_step;
        in_plain += place * axis.plain_step;
        stretch.size =
            &axis == axes.begin() ? std::min(axis.size - place, end - begin) : stretch.size;
      }
      run(static_cast<char*>(base) + in_base * bytes, offsets + in_offsets,
          static_cast<char*>(plain_data) + in_plain * bytes, stretch, combine);
      begin += stretch.size;
    }
  });
}

}  // namespace

Tensor offsets_of(const Tensor& indices, int64_t size, int64_t stride, bool wraps) {
  FATWOOD_CHECK_INDEX(indices.type() == Type::kInt64 || indices.type() == Type::kInt32,
                      "Indices must be int64 or int32, and are ", indices.type(), ".");
  Sizes sizes(indices.sizes());
  for (size_t dim = 0; dim < sizes.size(); ++dim) {
    sizes[dim] = indices.strides()[dim] == 0 ? std::min<int64_t>(sizes[dim], 1) : sizes[dim];
  }
  Tensor offsets =
      clone(indices.view(sizes, indices.strides(), indices.offset()), Type::kInt64, kCpu);
  for (int64_t& index : std::span(offsets.mutable_data<int64_t>(), offsets.numel())) {
    FATWOOD_CHECK_INDEX((wraps ? -size : 0) <= index && index < size, "The index ", index,
                        " is out of range for a dimension of size ", size, ".");
    index = static_cast<uint64_t>(index < 0 ? index + size : index) * stride;
  }
  return offsets;
}

Places places_along(const Tensor& tensor, int64_t dim, const Tensor& indices) {
  dim = dimension_of(dim, tensor.dim());
  const auto at_least_one = [](Ints list) { return list.empty() ? Sizes{1} : Sizes(list); };
  const Sizes sizes = at_least_one(tensor.sizes()), wanted = at_least_one(indices.sizes());
  bool fits = sizes.size() == wanted.size();
  for (int64_t other = 0; fits && other < std::ssize(sizes); ++other) {
    fits = other == dim || wanted[other] <= sizes[other];
  }
  FATWOOD_CHECK(fits, "Indices of shape ", indices.sizes(), " do not fit a tensor of shape ",
                tensor.sizes(), " along dimension ", dim, ".");
  Sizes strides = at_least_one(tensor.strides());
  const int64_t stride = std::exchange(strides[dim], 0);
  strides.resize(indices.dim());
  return {tensor.view(indices.sizes(), strides, tensor.offset()),
          offsets_of(indices, sizes[dim], stride, false)};
}

void take(const Tensor& out, const Places& places) {
  const size_t bytes = bytes_of(out.type());
  Run* const run = bytes == 1   ? take_run<int8_t>
                   : bytes == 2 ? take_run<int16_t>
                   : bytes == 4 ? take_run<int32_t>
                                : take_run<int64_t>;
  visit(places, const_cast<void*>(places.base.data()), out, out.mutable_data(), memory_order(out),
        run, {}, true);
}

void put(const Places& places, const Tensor& values, Combine combine) {
  const Tensor& base = places.base;
  FATWOOD_CHECK_TYPE(values.type() == base.type(), "Values of type ", values.type(),
                     " cannot be put into a tensor of ", base.type(), ".");
  FATWOOD_CHECK(expands_to(values.sizes(), base.sizes()), "Values of shape ", values.sizes(),
                " do not fit places of shape ", base.sizes(), ".");
  Sizes order;
  for (int64_t dim = base.dim(); dim-- > 0;) {
    if (base.sizes()[dim] != 1) {
      order.push_back(dim);
    }
  }
  Run* const run = with_type(base.type(), []<typename T>(T) -> Run* { return put_run<T>; });
  visit(places, base.mutable_data(), values, const_cast<void*>(values.data()), order, run, combine,
        false);
}

Tensor coordinates_of(const Tensor& tensor) {
  const Tensor truths = contiguous(tensor, Type::kBool);
  const std::span flags(truths.data<uint8_t>(), truths.numel());
  const int64_t count = flags.size() - std::ranges::count(flags, 0), rank = tensor.dim();
  Tensor coordinates = empty({rank, count}, Type::kInt64);
  int64_t* const out = coordinates.mutable_data<int64_t>();
  Sizes place(rank);
  for (int64_t i = 0, found = 0; found < count; ++i) {
    for (int64_t dim = 0; dim < rank; ++dim) {
      out[dim * count + found] = place[dim];
    }
    found += flags[i] != 0;
    for (int64_t dim = rank; dim-- > 0 && ++place[dim] == tensor.sizes()[dim];) {
      place[dim] = 0;
    }
  }
  return coordinates;
}

}  // namespace fatwood::kernels
