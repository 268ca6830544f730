#include "csrc/base/copy.h"
#include "csrc/kernels/layers/loops.h"
#include "csrc/kernels/layers/reduction.h"
#include "csrc/kernels/layers/staging.h"
#include "csrc/kernels/registry.h"

namespace fatwood::kernels {
namespace {

// The arguments of mse_loss from `self` on, which broadcast and may differ in type.
struct Pair {
  Pair(const Call& call, size_t first)
      : input(call[first].tensor()),
        target(call[first + 1].tensor()),
        reduction(call[first + 2].integer()),
        sizes(broadcast(input.sizes(), target.sizes())) {}

  // As in torch, a tensor of rank 0 does not widen one that has dimensions.
  Type type() const {
    const Type a = input.type(), b = target.type();
    if (a == b || !kFloats.has(a) || !kFloats.has(b)) {
      return kFloats.has(a) ? a : b;
    }
    if ((input.dim() == 0) != (target.dim() == 0)) {
      return input.dim() > 0 ? a : b;
    }
    return working_type(a == Type::kFloat64 ? a : b);
  }

  bool is_accepted(const Call& call) const {
    return kFloats.has(type())
               ? accepts_reduction(call, reduction)
               : call.refuse<TypeError>("The squared error cannot be ", type(), ".");
  }

  Tensor expanded(const Tensor& tensor) const {
    if (tensor.sizes() == sizes) {
      return tensor;
    }
    Tensor whole = empty(sizes, tensor.type());
    copy(whole, tensor);
    return whole;
  }

  const Tensor &input, &target;
  int64_t reduction;
  Sizes sizes;
};

// Dense strides in the order of a tensor's own, or none if it repeats elements.
Sizes strides_like(const Tensor& tensor) {
  const Ints sizes = tensor.sizes(), own = tensor.strides();
  Sizes strides(sizes.size(), 1);
  for (size_t dim = 0; dim < sizes.size(); ++dim) {
    if (sizes[dim] == 0 || (own[dim] == 0 && sizes[dim] > 1)) {
      return {};
    }
    FATWOOD_SCALAR
    for (size_t other = 0; other < sizes.size(); ++other) {
      strides[dim] *= std::pair(own[other], dim) < std::pair(own[dim], other) ? sizes[other] : 1;
    }
  }
  return strides;
}

template <typename T>
void square(int64_t count, int64_t reduction, const T* x, const T* y, T* out) {
  const auto error = [=](int64_t i) FATWOOD_LAMBDA { return (x[i] - y[i]) * (x[i] - y[i]); };
  if (reduction != kNone) {
    *out = static_cast<T>(sum_in<T>(count, error) / (reduction == kMean ? count : 1));
    return;
  }
  for_ranges_in<T>(count, 1, [=](int64_t begin, int64_t end) FATWOOD_LAMBDA {
    FATWOOD_VECTORISE_SHORT
    for (int64_t i = begin; i < end; ++i) {
      out[i] = error(i);
    }
  });
}

template <typename T>
void slope(int64_t count, T scale, bool is_one, const T* gradient, const T* x, const T* y, T* out) {
  for_ranges_in<T>(count, 1, [=](int64_t begin, int64_t end) FATWOOD_LAMBDA {
    FATWOOD_VECTORISE_SHORT
    for (int64_t i = begin; i < end; ++i) {
      out[i] = scale * (x[i] - y[i]) * (is_one ? *gradient : gradient[i]);
    }
  });
}

bool mse_loss(Call& call) {
  const Pair pair(call, 0);
  if (!pair.is_accepted(call)) {
    return false;
  }
  const Tensor input = pair.expanded(pair.input), target = pair.expanded(pair.target);
  const Sizes strides = strides_like(input);
  Staging staging(call, pair.type());
  const auto x = staging.read(&input, strides), y = staging.read(&target, strides);
  const auto out = pair.reduction == kNone
                       ? staging.write(0, pair.sizes, pair.type(), strides, strides)
                       : staging.write(0, {}, pair.type());
  staging.is_double() ? square<double>(input.numel(), pair.reduction, x, y, out)
                      : square<float>(input.numel(), pair.reduction, x, y, out);
  return staging.finish();
}

bool mse_loss_backward(Call& call) {
  const Pair pair(call, 1);
  const Tensor& given = call[0].tensor();
  if (!pair.is_accepted(call)) {
    return false;
  }
  if (!expands_to(given.sizes(), pair.sizes) || !kFloats.has(pair.input.type())) {
    return call.refuse("The squared error of ", describe(pair.input), " cannot have the gradient ",
                       describe(given), ".");
  }
  const bool is_one = given.numel() == 1;
  const Tensor input = pair.expanded(pair.input), target = pair.expanded(pair.target);
  const Tensor gradient = is_one ? given : pair.expanded(given);
  const double scale = pair.reduction == kMean ? 2.0 / pair.input.numel() : 2;
  Staging staging(call, pair.type());
  const auto g = staging.read(&gradient), x = staging.read(&input), y = staging.read(&target);
  const auto out = staging.write(0, pair.sizes, input.type());
  staging.is_double() ? slope<double>(input.numel(), scale, is_one, g, x, y, out)
                      : slope<float>(input.numel(), scale, is_one, g, x, y, out);
  return staging.finish();
}

const Registration rows{
    {"aten::mse_loss", 3, kComputed, mse_loss},
    {"aten::mse_loss_backward", 4, kComputed, mse_loss_backward},
};

}  // namespace
}  // namespace fatwood::kernels
