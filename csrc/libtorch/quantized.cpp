// The definitions, in torch's ops and for any device, of the core's kernels in kernels/quantized.
#include <ATen/core/Tensor.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/constant_pad_nd.h>
#include <ATen/ops/convolution.h>
#include <ATen/ops/embedding.h>
#include <ATen/ops/linear.h>
#include <ATen/ops/where.h>
#include <torch/library.h>

#include "csrc/libtorch/linear_cross_entropy.h"

namespace fatwood::libtorch {
namespace {

using at::Tensor;
using at::TensorList;
using Ints = at::IntArrayRef;
using Optional = std::optional<Tensor>;

constexpr int64_t kRun = 32;

// As [rows, columns], with its padding.
Tensor codes_of(TensorList weight, Ints form) {
  TORCH_CHECK_VALUE(weight.size() >= 2 && form.size() == 4, "A quantised weight has wrong parts.");
  const Tensor& bytes = weight[0];
  const Tensor codes =
      form[2] == 8 ? bytes : at::cat({bytes.bitwise_and(15), bytes.bitwise_right_shift(4)}, 3);
  return codes.transpose(1, 2).flatten(2).flatten(0, 1);
}

Tensor restored(TensorList weight, Ints form) {
  const Tensor codes = codes_of(weight, form).to(at::kFloat);
  const auto spread = [&](const Tensor& part) {
    const Tensor each = part.transpose(1, 2).flatten(0, 1).to(at::kFloat);
    return each.repeat_interleave(std::min(form[3], codes.size(1)), 1).narrow(1, 0, codes.size(1));
  };
  const Tensor centred =
      weight.size() > 2 ? codes.sub(spread(weight[2])) : codes.sub(form[2] == 8 ? 128 : 8);
  return centred.mul(spread(weight[1])).narrow(0, 0, form[0]).narrow(1, 0, form[1]);
}

// Float64 holds every sum of such products.
Tensor centred(TensorList weight, Ints form) {
  const Tensor codes = codes_of(weight, form).to(at::kDouble);
  return codes.sub(weight[1].reshape({-1, 1})).narrow(0, 0, form[0]).narrow(1, 0, form[1]);
}

Tensor centred(const Tensor& input, const Optional& zero) {
  return zero ? input.to(at::kDouble).sub(zero->reshape({})) : input.to(at::kDouble);
}

Tensor rounded(const Tensor& input) {
  const int64_t columns = input.size(1), runs = (columns + kRun - 1) / kRun;
  const Tensor x =
      at::constant_pad_nd(input, {0, runs * kRun - columns}).unflatten(1, {runs, kRun});
  const Tensor scale = x.abs().amax(2, true).div(127);
  const Tensor inverse = at::where(scale.gt(0x1p-120), scale.reciprocal(), 0);
  return x.mul(inverse).round().mul(scale).flatten(1).narrow(1, 0, columns);
}

Tensor filters_of(const Tensor& matrix, Ints kernel) {
  std::vector<int64_t> sizes = kernel.vec();
  sizes.push_back(-1);
  return matrix.unflatten(1, sizes).movedim(-1, 1).contiguous();
}

Tensor quantized_mm(const Tensor& input, TensorList weight, Ints form, const Optional& bias,
                    bool rounds) {
  return at::linear(rounds && weight.size() == 2 ? rounded(input) : input, restored(weight, form),
                    bias);
}

Tensor quantized_transposed_mm(const Tensor& input, TensorList weight, Ints form) {
  return input.mm(restored(weight, form));
}

Tensor integer_mm(const Tensor& input, TensorList weight, Ints form, const Optional& zero) {
  return at::linear(centred(input, zero), centred(weight, form)).to(at::kInt);
}

Tensor quantized_embedding(const Tensor& indices, TensorList weight, Ints form) {
  return at::embedding(restored(weight, form), indices);
}

// The last two do not round their inputs.
auto quantized_cross_entropy(const Tensor& input, TensorList weight, const Optional& bias,
                             const Tensor& target, bool is_mean, int64_t ignored, bool by_class,
                             int64_t most_rows, std::array<bool, 3> mask, Ints form) {
  return linear_cross_entropy(input, restored(weight, form).t(), bias, target, is_mean, ignored,
                              by_class, most_rows, mask);
}

Tensor quantized_convolution(const Tensor& input, TensorList weight, Ints form, Ints kernel,
                             const Optional& bias, Ints stride, Ints padding, Ints dilation,
                             bool transposed, Ints output_padding, int64_t groups, bool) {
  return at::convolution(input, filters_of(restored(weight, form), kernel), bias, stride, padding,
                         dilation, transposed, output_padding, groups);
}

Tensor integer_convolution(const Tensor& input, TensorList weight, Ints form, Ints kernel,
                           const Optional& zero, Ints stride, Ints padding, Ints dilation,
                           bool transposed, Ints output_padding, int64_t groups) {
  const Tensor sums =
      at::convolution(centred(input, zero), filters_of(centred(weight, form), kernel), {}, stride,
                      padding, dilation, transposed, output_padding, groups);
  return sums.round().to(at::kInt);
}

Tensor quantize(const Tensor& input, const Tensor& scale, const Tensor& zero) {
  const int least = zero.scalar_type() == at::kChar ? -128 : 0;
  const Tensor shifted = input.div(scale.reshape({})).round().add(zero.reshape({}));
  return shifted.nan_to_num(least).clamp(least, least + 255).to(zero.scalar_type());
}

std::tuple<Tensor, Tensor, Tensor> quantize_dynamically(const Tensor& input) {
  const auto [low, high] = at::cat({input.flatten(), input.new_zeros({1})}).aminmax();
  const Tensor scale = at::where(high.eq(low), 1, high.sub(low).div(255));
  const Tensor zero = quantize(low.neg(), scale, input.new_zeros({}, at::kByte));
  return {quantize(input, scale, zero), scale, zero};
}

}  // namespace

#define FATWOOD_WEIGHT "Tensor[] weight, int[] form"
#define FATWOOD_WINDOW \
  "int[] stride, int[] padding, int[] dilation, bool transposed, int[] output_padding, int groups"

TORCH_LIBRARY_FRAGMENT(fatwood, m) {
  m.def("quantized_mm(Tensor input, " FATWOOD_WEIGHT ", Tensor? bias, bool rounds) -> Tensor",
        &quantized_mm);
  m.def("quantized_transposed_mm(Tensor input, " FATWOOD_WEIGHT ") -> Tensor",
        &quantized_transposed_mm);
  m.def("integer_mm(Tensor input, " FATWOOD_WEIGHT ", Tensor? zero) -> Tensor", &integer_mm);
  m.def("quantized_embedding(Tensor indices, " FATWOOD_WEIGHT ") -> Tensor", &quantized_embedding);
  m.def(
      "quantized_cross_entropy(Tensor input, Tensor[] weight, Tensor? bias, Tensor target, "
      "bool mean, int ignore_index, bool by_class, int block_rows, bool[3] output_mask, "
      "int[] form) -> (Tensor, Tensor, Tensor, Tensor, Tensor)",
      &quantized_cross_entropy);
  m.def("quantized_convolution(Tensor input, " FATWOOD_WEIGHT
        ", int[] kernel, Tensor? bias, " FATWOOD_WINDOW ", bool rounds) -> Tensor",
        &quantized_convolution);
  m.def("integer_convolution(Tensor input, " FATWOOD_WEIGHT
        ", int[] kernel, Tensor? zero, " FATWOOD_WINDOW ") -> Tensor",
        &integer_convolution);

  // Capture sees these two, so autograd must not take them apart.
  m.def("quantize(Tensor input, Tensor scale, Tensor zero) -> Tensor",
        torch::dispatch(c10::DispatchKey::CompositeExplicitAutograd, &quantize));
  m.def("quantize_dynamically(Tensor input) -> (Tensor, Tensor, Tensor)",
        torch::dispatch(c10::DispatchKey::CompositeExplicitAutograd, &quantize_dynamically));
}

}  // namespace fatwood::libtorch
