// The same elements in another shape or order: as a view where that can be, or else as a copy.
#include "csrc/base/copy.h"
#include "csrc/kernels/registry.h"
#include "csrc/kernels/tensors/layouts.h"
#include "csrc/kernels/tensors/views.h"

namespace fatwood::kernels {
namespace {

// With any -1 worked out.
Sizes shape_for(const Tensor& input, const Argument& wanted) {
  Sizes sizes = wanted.integers();
  int64_t known = 1, *unknown = nullptr;
  bool fits = true;
  for (int64_t& size : sizes) {
    if (size == -1 && !unknown) {
      unknown = &size;
    } else {
      fits &= size >= 0 && !__builtin_mul_overflow(known, size, &known);
    }
  }
  fits = fits && (unknown ? known > 0 && input.numel() % known == 0 : known == input.numel());
  FATWOOD_CHECK(fits, "A tensor of shape ", input.sizes(), " cannot take the shape ", Ints(sizes),
                ".");
  if (unknown) {
    *unknown = input.numel() / known;
  }
  return sizes;
}

// A run of dimensions that one stride walks can be cut in any way, but not joined to another.
bool find_strides(const Tensor& input, Ints sizes, Sizes& strides) {
  const Ints old_sizes = input.sizes(), old_strides = input.strides();
  if (input.numel() == 0 || input.dim() == 0) {
    strides = sizes == old_sizes ? Sizes(old_strides) : contiguous_strides(sizes);
    return true;
  }
  strides.resize(sizes.size());
  size_t left = sizes.size();
  for (size_t dim = old_sizes.size(); dim > 0;) {
    const int64_t step = old_strides[--dim];
    int64_t run = old_sizes[dim], covered = 1;
    while (dim > 0 &&
           (old_sizes[dim - 1] == 1 || old_strides[dim - 1] == checked_product(run, step))) {
      run *= old_sizes[--dim];
    }
    while (left > 0 && (covered < run || sizes[left - 1] == 1)) {
      strides[--left] = checked_product(covered, step);
      covered *= sizes[left];
    }
    if (covered != run) {
      return false;
    }
  }
  return true;
}

template <bool kMayCopy>
bool reshape(Call& call) {
  const Tensor& input = call[0].tensor();
  const Sizes sizes = shape_for(input, call[1]);
  if (Sizes strides; find_strides(input, sizes, strides)) {
    call.give(0, input.view(sizes, strides, input.offset()));
    return true;
  }
  if (!kMayCopy || (call.may_decline() && !has_dense_rows(input))) {
    return call.refuse("A tensor of shape ", input.sizes(), " and strides ", input.strides(),
                       " has no view of shape ", Ints(sizes), ". Use reshape.");
  }
  const Tensor& result = call.make(0, sizes, input.type());
  copy(result.view(input.sizes(), {}, result.offset()), input);
  return true;
}

// The same bytes as another type. If its width differs, so does the last dimension.
bool view_as_type(Call& call) {
  const Tensor& input = call[0].tensor();
  const Type type = call[1].type();
  const int64_t from = bytes_of(input.type()), to = bytes_of(type);
  Sizes sizes(input.sizes()), strides(input.strides());
  bool fits = kFixedWidth.has(type) && reinterpret_cast<uintptr_t>(input.data()) % to == 0;
  const auto rescale = [&](int64_t count) {
    const int64_t bytes = checked_product(count, from);
    fits &= bytes % to == 0;
    return bytes / to;
  };
  if (from != to && (fits &= input.dim() > 0 && strides.back() == 1)) {
    sizes.back() = rescale(sizes.back());
    std::transform(strides.begin(), strides.end() - 1, strides.begin(), rescale);
  }
  const int64_t offset = rescale(input.offset());
  FATWOOD_CHECK(fits, describe(input), " with the strides ", input.strides(), " has no view as ",
                type, ".");
  call.give(0, Tensor(input.memory(), type, sizes, strides, offset));
  return true;
}

// Torch is quicker at the other copies.
bool is_quick(const Tensor& input, const Argument& format) {
  return has_dense_rows(input) &&
         (format.is_none() ? input.is_contiguous() : format.text() == "contiguous_format");
}

bool give_copy(Call& call, const Argument& format) {
  const Tensor& input = call[0].tensor();
  copy(call.make(0, input.sizes(), input.type(), strides_like(input, format)), input);
  return true;
}

bool clone(Call& call) {
  const bool has_floats = tensor_of(call[0]) || tensor_of(call[0], Type::kBFloat16);
  if (call.may_decline() && !(has_floats && is_quick(call[0].tensor(), call[1]))) {
    return false;
  }
  return give_copy(call, call[1]);
}

bool contiguous(Call& call) {
  const Tensor& input = call[0].tensor();
  const std::string_view format = call[1].text();
  if (format == "preserve_format" ? input.is_contiguous() : is_in_format(input, format)) {
    call.give(0, input);
    return true;
  }
  FATWOOD_CHECK(format != "preserve_format", "contiguous() cannot preserve a format.");
  return (!call.may_decline() || is_quick(input, call[1])) && give_copy(call, call[1]);
}

const Registration rows{
    {"aten::view", 2, kFixedWidth, refusing<reshape<false>>, Rank::kFirst},
    {"aten::_unsafe_view", 2, kFixedWidth, refusing<reshape<false>>, Rank::kFirst},
    {"aten::reshape", 2, kFixedWidth, refusing<reshape<true>>, Rank::kFirst},
    {"aten::view.dtype", 2, kFixedWidth, view_as_type},
    {"aten::contiguous", 2, kFixedWidth, refusing<contiguous>, Rank::kFirst},
    {"aten::clone", 2, kFixedWidth, clone, Rank::kFirst},
    {"aten::lift_fresh_copy", 1, kFixedWidth,
     [](Call& call) { return give_copy(call, std::string_view("contiguous_format")); }},
};

}  // namespace
}  // namespace fatwood::kernels
