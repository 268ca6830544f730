// Chooses a method for each convolution, and brings its tensors into the form that this needs.
#include "csrc/kernels/products/float_result.h"
#include "csrc/kernels/products/packed.h"
#include "csrc/kernels/registry.h"
#include "csrc/kernels/rows.h"
#include "csrc/kernels/spatial/dense.h"
#include "csrc/kernels/spatial/depthwise.h"
#include "csrc/kernels/spatial/layer.h"
#include "csrc/kernels/spatial/scatter.h"

namespace fatwood::kernels {
namespace {

constexpr int64_t kFewestDepthwise = 8;  // Fewer planes would leave threads idle.

struct Method {
  decltype(dense::forward)* forward;
  decltype(dense::backward)* backward;
  decltype(dense::weight_gradient)* weight_gradient;
};

Method method_for(const Convolution& c) {
  return depthwise::takes(c)
             ? Method{depthwise::forward, depthwise::backward, depthwise::weight_gradient}
             : Method{dense::forward, dense::backward, dense::weight_gradient};
}

// Whether its tensors are matrices with a row for each place, which makes it one plain product.
bool is_product(const Layer& layer) {
  const Convolution& c = layer.convolution;
  return c.is_pointwise() && c.groups == 1 && !layer.is_transposed &&
         (layer.is_channels_last || c.in_plane() == 1);
}

// Floats in the layout that the layer's method reads: the tensor itself, if it has that.
Tensor operand(const Layer& layer, const Tensor& tensor) {
  if (!is_product(layer)) {
    return contiguous(tensor, Type::kFloat32);
  }
  Sizes sizes(tensor.sizes()), strides(tensor.strides());
  std::rotate(sizes.begin() + 1, sizes.begin() + 2, sizes.end());
  std::rotate(strides.begin() + 1, strides.begin() + 2, strides.end());
  return contiguous(tensor.view(sizes, strides, tensor.offset()), Type::kFloat32);
}

FloatResult make(Call& call, size_t index, const Layer& layer, Ints sizes, Type type) {
  const Tensor& result = call.make(index, sizes, type, layer.strides_for(sizes));
  return {result, is_product(layer) ? result.strides() : Ints(contiguous_strides(sizes))};
}

bool is_finite(const Tensor& tensor) {
  const float* const values = tensor.data<float>();
  std::atomic<bool> is_so = true;
  for_ranges(tensor.numel(), 1, [=, is_so = &is_so](int64_t begin, int64_t end) FATWOOD_LAMBDA {
    if (sum_of(end - begin, [=](int64_t i) FATWOOD_LAMBDA { return values[begin + i] * 0; }) != 0) {
      *is_so = false;
    }
  });
  return is_so;
}

// From the side of the input to that of the output, or back.
void convolve(const Layer& layer, bool is_forward, const Tensor& given, const Tensor& weights,
              const float* bias, const FloatResult& out) {
  const Convolution& c = layer.convolution;
  if (is_product(layer)) {
    const Matrix matrix{weights.data<float>(), c.channels, 1};
    const int64_t k = is_forward ? c.channels : c.filters, n = is_forward ? c.filters : c.channels;
    Product product{{given.data<float>(), k, 1},
                    is_forward ? matrix.transposed() : matrix,
                    bias,
                    out.data(),
                    n,
                    given.numel() / k,
                    n,
                    k};
    product.packed = packed_copy(weights, product);
    product.packed_width = packed_width(n);
    multiply(product);
  } else {
    (is_forward ? method_for(c).forward : method_for(c).backward)(c, given.data<float>(), weights,
                                                                  bias, out.data());
    // Either shows a weight that is not finite, so it reads the smaller.
    if (!is_forward && c.taps() > 1 &&
        !is_finite(weights.numel() < out.floats().numel() ? weights : out.floats())) {
      scatter_back(c, given.data<float>(), weights.data<float>(), bias, out.data());
    }
  }
  out.finish();
}

// oneDNN reorders row-major tensors for each call. That is most of its time where there is little
// arithmetic for each pixel, or in the backward pass for each weight.
bool beats_torch(const Layer& layer, const Tensor& input, bool is_backward) {
  const Convolution& c = layer.convolution;
  if (input.type() != Type::kFloat32 || input.dim() != 4 || input.numel() == 0 ||
      !input.is_contiguous() || layer.is_channels_last || layer.is_transposed) {
    return false;
  }
  if (c.groups > 1) {
    return depthwise::takes(c) && c.groups >= kFewestDepthwise && ops::isa() != ops::Isa::kPortable;
  }
  const bool is_measured = ops::isa() == ops::Isa::kAvx2 && !blas_is_tuned();
  return (c.taps() == 1 && is_measured) ||
         (is_backward && c.images * c.out_plane() <= 2 * c.filters);
}

bool convolution(Call& call) {
  const Tensor &input = call[0].tensor(), &weight = call[1].tensor();
  const Tensor* const bias = call[2].optional_tensor();
  Layer layer;
  if (!layer.read(call, input, weight, 3)) {
    return false;
  }
  if (bias && (bias->sizes() != Ints{layer.output_channels} || bias->type() != input.type())) {
    return call.refuse("A bias of ", describe(*bias), " does not fit an output of ",
                       describe(input.type(), layer.output), ".");
  }
  if (call.may_decline() && !beats_torch(layer, input, false)) {
    return false;
  }
  const FloatResult out = make(call, 0, layer, layer.output, input.type());
  if (out.floats().numel() > 0) {
    const Tensor starts = bias ? contiguous(*bias, Type::kFloat32) : Tensor();
    convolve(layer, !layer.is_transposed, operand(layer, input), contiguous(weight, Type::kFloat32),
             bias ? starts.data<float>() : nullptr, out);
  }
  return true;
}

void sum_planes(const Tensor& gradient, int64_t channels, float* out) {
  const int64_t images = gradient.size(0), places = gradient.numel() / images / channels;
  const float* const slopes = gradient.data<float>();
  for_rows(channels, images * places, [=](int64_t channel) FATWOOD_LAMBDA {
    double total = 0;
    for (int64_t image = 0; image < images; ++image) {
      const float* const plane = slopes + (image * channels + channel) * places;
      total += sum_of(places, [=](int64_t place) FATWOOD_LAMBDA { return plane[place]; });
    }
    out[channel] = total;
  });
}

bool convolution_backward(Call& call) {
  const Tensor &gradient = call[0].tensor(), &input = call[1].tensor(), &weight = call[2].tensor();
  const Type type = input.type();
  Layer layer;
  if (!layer.read(call, input, weight, 4)) {
    return false;
  }
  const std::span<const Argument> mask = call[10].items();
  if (gradient.sizes() != Ints(layer.output) || gradient.type() != type) {
    return call.refuse("A gradient of ", describe(gradient), " does not fit an output of ",
                       describe(type, layer.output), ".");
  }
  if (mask.size() != 3) {
    return call.refuse("The output mask must have 3 items.");
  }
  if (call.may_decline() && !beats_torch(layer, input, true)) {
    return false;
  }
  const auto wants = [&](size_t index) { return mask[index].boolean() && call.wants(index); };
  const Convolution& c = layer.convolution;
  const int64_t channels = layer.output_channels;
  if (gradient.numel() == 0) {
    const Ints shapes[] = {input.sizes(), weight.sizes(), {&channels, 1}};
    for (size_t index = 0; index < 3; ++index) {
      wants(index) ? fill(call.make(index, shapes[index], type), 0) : void();
    }
    return true;
  }

  const Tensor slopes = operand(layer, gradient);
  const float* const first = slopes.data<float>();
  const int64_t rows = slopes.numel() / channels;
  if (wants(0)) {
    convolve(layer, layer.is_transposed, slopes, contiguous(weight, Type::kFloat32), nullptr,
             make(call, 0, layer, input.sizes(), type));
  }
  if (wants(1)) {
    const Tensor pixels = operand(layer, input);
    const float* const seen = pixels.data<float>();
    const FloatResult out = make(call, 1, layer, weight.sizes(), type);
    if (is_product(layer)) {
      multiply({{first, 1, channels},
                {seen, c.channels, 1},
                nullptr,
                out.data(),
                c.channels,
                channels,
                c.channels,
                rows});
    } else {
      method_for(c).weight_gradient(c, layer.is_transposed ? first : seen,
                                    layer.is_transposed ? seen : first, out.data());
    }
    out.finish();
  }
  if (wants(2)) {
    const FloatResult out(call.make(2, {channels}, type), {1});
    if (is_product(layer)) {
      sum_columns(rows, 0, channels, 1, out.data(),
                  [=](int64_t row, int64_t channel)
                      FATWOOD_LAMBDA { return first[row * channels + channel]; });
    } else {
      sum_planes(slopes, channels, out.data());
    }
    out.finish();
  }
  return true;
}

const Registration rows{
    {"aten::convolution", 9, kNarrowFloats, convolution, Rank::kFirst, 5},
    {"aten::convolution_backward", 11, kNarrowFloats, convolution_backward, Rank::kFirst, 5},
};

}  // namespace
}  // namespace fatwood::kernels
