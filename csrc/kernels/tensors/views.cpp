#include "csrc/kernels/tensors/views.h"

#include "csrc/kernels/registry.h"
#include "csrc/kernels/tensors/layouts.h"

namespace fatwood::kernels {
namespace {

// A view in the making.
struct Geometry {
  [[gnu::noinline]] explicit Geometry(const Tensor& input)
      : sizes(input.sizes()), strides(input.strides()), offset(input.offset()) {}

  [[gnu::noinline]] void erase(size_t dim) { sizes.erase(dim), strides.erase(dim); }

  [[gnu::noinline]] void insert(size_t dim, int64_t size, int64_t stride) {
    sizes.insert(dim, size), strides.insert(dim, stride);
  }

  void skip(size_t dim, int64_t count) {
    offset = checked_sum(offset, checked_product(count, strides[dim]));
  }

  // A step so long that the stride overflows is never taken.
  void stretch(size_t dim, int64_t step) {
    int64_t stride;
    strides[dim] = __builtin_mul_overflow(strides[dim], step, &stride) ? strides[dim] : stride;
  }

  [[gnu::noinline]] Tensor of(const Tensor& input) const {
    return input.view(sizes, strides, offset);
  }

  Sizes sizes, strides;
  int64_t offset;
};

// Unlike `dimension_of`, it throws for a rank of 0.
int64_t existing_dimension(const Tensor& input, int64_t dim) {
  FATWOOD_CHECK_INDEX(input.dim() > 0, "A tensor with no dimensions cannot be cut.");
  return dimension_of(dim, input.dim());
}

Tensor transposed(const Tensor& input, int64_t first, int64_t second) {
  first = dimension_of(first, input.dim()), second = dimension_of(second, input.dim());
  Geometry view(input);
  if (first != second) {
    std::swap(view.sizes[first], view.sizes[second]);
    std::swap(view.strides[first], view.strides[second]);
  }
  return view.of(input);
}

Tensor squeezed(const Tensor& input, uint64_t mask) {
  Geometry view(input);
  for (int64_t dim = input.dim(); dim-- > 0;) {
    if (mask >> dim & 1 && view.sizes[dim] == 1) {
      view.erase(dim);
    }
  }
  return view.of(input);
}

}  // namespace

Tensor permuted(const Tensor& input, Ints dims) {
  FATWOOD_CHECK(std::ssize(dims) == input.dim(), "The order ", dims, " does not fit the shape ",
                input.sizes(), ".");
  dimension_mask(dims, input.dim());
  Geometry view(input);
  for (size_t i = 0; i < dims.size(); ++i) {
    view.sizes[i] = input.size(dims[i]), view.strides[i] = input.stride(dims[i]);
  }
  return view.of(input);
}

Tensor expanded(const Tensor& input, Ints wanted) {
  const int64_t added = std::ssize(wanted) - input.dim();
  Sizes sizes(wanted), strides(wanted.size());
  bool fits = added >= 0;
  for (int64_t dim = sizes.size(); fits && dim-- > 0;) {
    const int64_t own = dim < added ? 1 : input.sizes()[dim - added];
    sizes[dim] = sizes[dim] == -1 && dim >= added ? own : sizes[dim];
    fits = sizes[dim] == own || (own == 1 && sizes[dim] >= 0);
    if (sizes[dim] == own && input.dim() > 0) {
      strides[dim] = dim < added ? checked_product(sizes[dim + 1], strides[dim + 1])
                                 : input.strides()[dim - added];
    }
  }
  FATWOOD_CHECK(fits, "The shape ", input.sizes(), " cannot be expanded to ", wanted, ".");
  return input.view(sizes, strides, input.offset());
}

Tensor unsqueezed(const Tensor& input, int64_t dim) {
  dim = dimension_of(dim, input.dim() + 1);
  Geometry view(input);
  view.insert(dim, 1, dim < input.dim() ? checked_product(view.sizes[dim], view.strides[dim]) : 1);
  return view.of(input);
}

Tensor selected(const Tensor& input, int64_t dim, int64_t index) {
  dim = existing_dimension(input, dim);
  Geometry view(input);
  const int64_t size = view.sizes[dim];
  FATWOOD_CHECK_INDEX(-size <= index && index < size, "The index ", index,
                      " is out of range for a dimension of size ", size, ".");
  view.skip(dim, index < 0 ? index + size : index);
  view.erase(dim);
  return view.of(input);
}

Tensor sliced(const Tensor& input, const Call& call, size_t first) {
  const int64_t dim = existing_dimension(input, call[first].integer());
  const int64_t size = input.sizes()[dim], step = call[first + 3].integer();
  FATWOOD_CHECK(step > 0, "A slice's step must be positive, and is ", step, ".");
  const auto bound = [size](const Argument& given, int64_t usual) {
    const int64_t place = given.is_none() ? usual : given.integer();
    return std::clamp<int64_t>(place < 0 ? place + size : place, 0, size);
  };
  const int64_t start = bound(call[first + 1], 0), length = bound(call[first + 2], size) - start;
  Geometry view(input);
  view.skip(dim, start);
  view.sizes[dim] = length <= 0 ? 0 : step == 1 ? length : (length - 1) / step + 1;
  view.stretch(dim, step);
  return view.of(input);
}

Tensor diagonal_of(const Tensor& input, int64_t offset, int64_t first, int64_t second) {
  first = dimension_of(first, input.dim()), second = dimension_of(second, input.dim());
  FATWOOD_CHECK(first != second, "A diagonal needs two different dimensions.");
  Geometry view(input);
  const int64_t length = std::min(view.sizes[first] + std::min<int64_t>(offset, 0),
                                  view.sizes[second] - std::max<int64_t>(offset, 0));
  if (length > 0) {
    view.skip(offset < 0 ? first : second, std::abs(offset));
  }
  view.insert(input.dim(), std::max<int64_t>(length, 0),
              checked_sum(view.strides[first], view.strides[second]));
  view.erase(std::max(first, second));
  view.erase(std::min(first, second));
  return view.of(input);
}

Tensor unfolded(const Tensor& input, int64_t dim, int64_t size, int64_t step) {
  dim = dimension_of(dim, input.dim());
  Geometry view(input);
  const int64_t length = input.dim() ? view.sizes[dim] : 1;
  FATWOOD_CHECK(0 <= size && size <= length && step > 0, "A dimension of size ", length,
                " has no windows of size ", size, " with a step of ", step, ".");
  view.insert(input.dim(), size, input.dim() ? view.strides[dim] : 1);
  if (input.dim()) {
    view.sizes[dim] = checked_sum((length - size) / step, 1);
    view.stretch(dim, step);
  }
  return view.of(input);
}

Tensor with_last(const Tensor& input, int64_t dim) {
  dim = dimension_of(dim, input.dim());
  if (input.dim() == 0) {
    return unsqueezed(input, 0);
  }
  Geometry view(input);
  view.erase(dim);
  view.insert(input.dim() - 1, input.sizes()[dim], input.strides()[dim]);
  return view.of(input);
}

namespace {

Tensor alias(const Tensor& input, const Call&) { return input; }

Tensor t(const Tensor& input, const Call&) {
  FATWOOD_CHECK(input.dim() <= 2, "t() takes at most 2 dimensions, and got ", input.dim(), ".");
  return transposed(input, 0, -1);
}

Tensor transpose(const Tensor& input, const Call& call) {
  return transposed(input, call[1].integer(), call[2].integer());
}

Tensor permute(const Tensor& input, const Call& call) {
  return permuted(input, call[1].integers());
}

Tensor expand(const Tensor& input, const Call& call) { return expanded(input, call[1].integers()); }
Tensor slice(const Tensor& input, const Call& call) { return sliced(input, call, 1); }

Tensor select(const Tensor& input, const Call& call) {
  return selected(input, call[1].integer(), call[2].integer());
}

Tensor squeeze(const Tensor& input, const Call& call) {
  if (call.size() == 1) {
    return squeezed(input, ~uint64_t{0});
  }
  const Sizes dims = call[1].is_list() ? call[1].integers() : Sizes{call[1].integer()};
  return squeezed(input, dimension_mask(dims, input.dim()));
}

Tensor unsqueeze(const Tensor& input, const Call& call) {
  return unsqueezed(input, call[1].integer());
}

Tensor diagonal(const Tensor& input, const Call& call) {
  return diagonal_of(input, call[1].integer(), call[2].integer(), call[3].integer());
}

Tensor unfold(const Tensor& input, const Call& call) {
  return unfolded(input, call[1].integer(), call[2].integer(), call[3].integer());
}

Tensor as_strided(const Tensor& input, const Call& call) {
  const Sizes sizes = call[1].integers(), strides = call[2].integers();
  const int64_t offset = call[3].is_none() ? input.offset() : call[3].integer();
  FATWOOD_CHECK(sizes.size() == strides.size() && offset >= 0 &&
                    std::ranges::all_of(strides, [](int64_t stride) { return stride >= 0; }),
                "The shape ", Ints(sizes), " cannot have the strides ", Ints(strides),
                " and the offset ", offset, ".");
  Tensor view = input.view(sizes, strides, offset);
  const int64_t room = input.memory()->bytes() / bytes_of(input.type());
  FATWOOD_CHECK(view.numel() == 0 || view.extent() <= room - offset, "The view reaches past the ",
                room, " elements of its memory.");
  return view;
}

template <Tensor (*kView)(const Tensor&, const Call&)>
bool give_view(Call& call) {
  call.give(0, kView(call[0].tensor(), call));
  return true;
}

template <Tensor (*kView)(const Tensor&, const Call&)>
constexpr Row row(std::string_view op, size_t arguments) {
  return {op, arguments, kFixedWidth, refusing<give_view<kView>>, Rank::kFirst};
}

const Registration rows{
    row<alias>("aten::alias", 1),
    row<alias>("aten::detach", 1),
    row<alias>("aten::lift_fresh", 1),
    row<t>("aten::t", 1),
    row<transpose>("aten::transpose.int", 3),
    row<permute>("aten::permute", 2),
    row<expand>("aten::expand", 3),
    row<slice>("aten::slice.Tensor", 5),
    row<select>("aten::select.int", 3),
    row<squeeze>("aten::squeeze", 1),
    row<squeeze>("aten::squeeze.dim", 2),
    row<squeeze>("aten::squeeze.dims", 2),
    row<unsqueeze>("aten::unsqueeze", 2),
    row<diagonal>("aten::diagonal", 4),
    row<unfold>("aten::unfold", 4),
    row<as_strided>("aten::as_strided", 4),
};

}  // namespace
}  // namespace fatwood::kernels
