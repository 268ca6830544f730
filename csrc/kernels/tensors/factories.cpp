// Tensors that are made or filled from numbers, and numbers that are read from tensors.
#include "csrc/kernels/tensors/factories.h"

#include <cmath>

#include "csrc/base/copy.h"
#include "csrc/kernels/registry.h"
#include "csrc/kernels/tensors/layouts.h"
#include "csrc/kernels/tensors/promotion.h"

namespace fatwood::kernels {

const Tensor& make_shaped(Call& call, size_t shape_at, size_t type_at, Type usual) {
  const Sizes sizes = call[shape_at].integers();
  const bool has_format = call.size() > type_at + 4 && !call[type_at + 4].is_none();
  return call.make(0, sizes, type_or(call[type_at], usual),
                   has_format ? strides_in_format(sizes, call[type_at + 4].text()) : Sizes());
}

const Tensor& make_like(Call& call) {
  const Tensor& model = call[0].tensor();
  return call.make(0, model.sizes(), type_or(call[call.size() - 5], model.type()),
                   strides_like(model, call.arguments().back()));
}

namespace {

bool filled(const Tensor& target, Scalar value) {
  fill(target, value);
  return true;
}

// `empty` and its kin give zeros too, so that no result shows what its memory held before.
template <int kValue>
bool constant(Call& call) {
  return filled(make_shaped(call, 0, 1, Type::kFloat32), kValue);
}

template <int kValue>
bool constant_like(Call& call) {
  return filled(make_like(call), kValue);
}

template <int kValue>
bool new_constant(Call& call) {
  return filled(make_shaped(call, 1, 2, call[0].tensor().type()), kValue);
}

bool full(Call& call) {
  return filled(make_shaped(call, 0, 2, common_type({&call[1], 1})), call[1].number());
}

bool full_like(Call& call) { return filled(make_like(call), call[1].number()); }

bool new_full(Call& call) {
  return filled(make_shaped(call, 1, 3, call[0].tensor().type()), call[2].number());
}

bool scalar_tensor(Call& call) {
  return filled(call.make(0, {}, type_or(call[1], Type::kFloat32)), call[0].number());
}

// The shape, the strides and the type follow any model.
bool empty_strided(Call& call) {
  const size_t first = call.size() - 6;
  const Sizes sizes = call[first].integers(), strides = call[first + 1].integers();
  const Type type = type_or(call[first + 2], first ? call[0].tensor().type() : Type::kFloat32);
  FATWOOD_CHECK(sizes.size() == strides.size() &&
                    std::ranges::all_of(strides, [](int64_t stride) { return stride >= 0; }),
                "The shape ", Ints(sizes), " cannot have the strides ", Ints(strides), ".");
  const Tensor outline(nullptr, type, sizes, strides);
  if (is_dense(outline)) {
    return filled(call.make(0, sizes, type, strides), 0);
  }
  call.give(0, fatwood::full({outline.extent()}, 0, type).view(sizes, strides, 0));
  return true;
}

// The overloads begin with (end), (start, end) and (start, end, step).
bool arange(Call& call) {
  const size_t given = call.size() - 4;
  const Scalar start = given > 1 ? call[0].number() : 0, end = call[given > 1].number();
  const Scalar step = given > 2 ? call[2].number() : 1;
  const bool has_reals = start.is_real() || end.is_real() || step.is_real();
  const Type type = type_or(call[given], has_reals ? Type::kFloat32 : Type::kInt64);
  const double steps = std::ceil((end.real() - start.real()) / step.real());
  FATWOOD_CHECK(steps >= 0 && steps < 0x1p62 && (end.real() - start.real()) / step.real() >= 0,
                "There is no range from ", start, " to ", end, " in steps of ", step, ".");
  int64_t count = steps;
  if (!has_reals) {  // A double may not hold them.
    const __int128 span = __int128{end.integer()} - start.integer(), stride = step.integer();
    count = (span + stride - (stride > 0 ? 1 : -1)) / stride;
  }
  const Tensor values = empty({count}, kFloats.has(type) ? Type::kFloat64 : Type::kInt64);
  const auto count_up = [&]<typename T>(T first, T stride) {
    T* const out = values.mutable_data<T>();
#pragma GCC unroll 1
    for (int64_t i = 0; i < count; ++i) {
      out[i] = first + stride * i;
    }
  };
  kFloats.has(type) ? count_up(start.real(), step.real())
                    : count_up(uint64_t(start.integer()), uint64_t(step.integer()));
  copy(call.make(0, {count}, type), values);
  return true;
}

template <bool kInPlace>
bool fill_with(Call& call) {
  const Tensor& input = call[0].tensor();
  FATWOOD_CHECK(!call[1].is_tensor() || call[1].tensor().dim() == 0,
                "The value to fill with must have no dimensions.");
  return filled(kInPlace ? input : call.make(0, input.sizes(), input.type(), strides_like(input)),
                call[1].is_tensor() ? item(call[1].tensor()) : call[1].number());
}

bool zero(Call& call) { return filled(call[0].tensor(), 0); }

bool local_scalar(Call& call) {
  call.give(0, item(call[0].tensor()));
  return true;
}

bool assert_true(Call& call) {
  const Scalar value = call[0].is_tensor() ? item(call[0].tensor()) : call[0].number();
  const bool has_message = call.size() > 1 && !call[1].text().empty();
  FATWOOD_CHECK(value.boolean(), has_message ? call[1].text() : "An assertion has failed.");
  return true;
}

const Registration rows{
    {"aten::empty.memory_format", 6, kComputed, constant<0>},
    {"aten::zeros", 5, kComputed, constant<0>},
    {"aten::ones", 5, kComputed, constant<1>},
    {"aten::full", 6, kComputed, full},
    {"aten::empty_like", 6, kComputed, constant_like<0>},
    {"aten::zeros_like", 6, kComputed, constant_like<0>},
    {"aten::ones_like", 6, kComputed, constant_like<1>},
    {"aten::full_like", 7, kComputed, full_like},
    {"aten::new_empty", 6, kComputed, new_constant<0>},
    {"aten::new_zeros", 6, kComputed, new_constant<0>},
    {"aten::new_ones", 6, kComputed, new_constant<1>},
    {"aten::new_full", 7, kComputed, new_full},
    {"aten::empty_strided", 6, kComputed, empty_strided},
    {"aten::new_empty_strided", 7, kComputed, empty_strided},
    {"aten::scalar_tensor", 5, kComputed, scalar_tensor},
    {"aten::arange", 5, kFloats | kIntegers, arange},
    {"aten::arange.start", 6, kFloats | kIntegers, arange},
    {"aten::arange.start_step", 7, kFloats | kIntegers, arange},
    {"aten::fill.Scalar", 2, kComputed, fill_with<false>},
    {"aten::fill.Tensor", 2, kComputed, fill_with<false>},
    {"aten::fill_.Scalar", 2, kComputed, fill_with<true>},
    {"aten::fill_.Tensor", 2, kComputed, fill_with<true>},
    {"aten::zero_", 1, kComputed, zero},
    {"aten::_local_scalar_dense", 1, kComputed, local_scalar},
    {"aten::_assert_async", 1, kComputed, assert_true},
    {"aten::_assert_async.msg", 2, kComputed, assert_true},
    {"aten::_assert_scalar", 2, kComputed, assert_true},
};

}  // namespace
}  // namespace fatwood::kernels
