// Puts a tensor where a view would have taken it from: into zeros, or into a copy of another.
#include "csrc/base/copy.h"
#include "csrc/kernels/registry.h"
#include "csrc/kernels/tensors/elementwise.h"
#include "csrc/kernels/tensors/layouts.h"
#include "csrc/kernels/tensors/views.h"

namespace fatwood::kernels {
namespace {

// The view's own arguments begin at the third.
using View = Tensor(const Tensor& whole, const Call& call);

Tensor slice(const Tensor& whole, const Call& call) { return sliced(whole, call, 2); }

Tensor select(const Tensor& whole, const Call& call) {
  return selected(whole, call[2].integer(), call[3].integer());
}

Tensor diagonal(const Tensor& whole, const Call& call) {
  return diagonal_of(whole, call[2].integer(), call[3].integer(), call[4].integer());
}

const Tensor& make_zeros(Call& call) {
  const Tensor& result = call.make(0, call[1].integers(), call[0].tensor().type());
  fill(result, 0);
  return result;
}

// (gradient, the input's shape, ...)
template <View* kView>
bool backward(Call& call) {
  copy(kView(make_zeros(call), call), call[0].tensor());
  return true;
}

// (whole, part, ...)
template <View* kView>
bool scatter(Call& call) {
  const Tensor &whole = call[0].tensor(), &part = call[1].tensor();
  const Tensor& result = call.make(0, whole.sizes(), whole.type(), strides_like(whole));
  const Tensor place = kView(result, call);
  FATWOOD_CHECK(place.sizes() == part.sizes(), "A part of shape ", part.sizes(),
                " does not fit a place of shape ", place.sizes(), ".");
  copy(result, whole);
  copy(place, part);
  return true;
}

constexpr Loops kAdd = formula("add");

// Windows overlap, but their pieces of `step` elements at one place do not.
bool unfold_backward(Call& call) {
  const Tensor& gradient = call[0].tensor();
  const int64_t size = call[3].integer(), step = call[4].integer();
  const Tensor windows = unfolded(make_zeros(call), call[2].integer(), size, step);
  FATWOOD_CHECK(windows.sizes() == gradient.sizes(), "A gradient of shape ", gradient.sizes(),
                " does not fit windows of shape ", windows.sizes(), ".");
  for (int64_t first = 0; gradient.numel() > 0 && first < size; first += step) {
    const int64_t count = std::min(step, size - first);
    const Tensor sums = windows.narrow(-1, first, count), terms = gradient.narrow(-1, first, count);
    first == 0 ? copy(sums, terms) : apply(kAdd, sums.type(), sums, {&sums, &terms, Scalar(1)});
  }
  return true;
}

const Registration rows{
    {"aten::slice_backward", 6, kComputed, refusing<backward<slice>>, Rank::kFirst},
    {"aten::select_backward", 4, kComputed, refusing<backward<select>>, Rank::kFirst},
    {"aten::diagonal_backward", 5, kComputed, backward<diagonal>},
    {"aten::unfold_backward", 5, kFloats, unfold_backward},
    {"aten::slice_scatter", 6, kComputed, scatter<slice>},
    {"aten::select_scatter", 4, kComputed, scatter<select>},
    {"aten::diagonal_scatter", 5, kComputed, scatter<diagonal>},
};

}  // namespace
}  // namespace fatwood::kernels
