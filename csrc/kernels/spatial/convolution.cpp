// Chooses a method for each convolution, and brings its tensors into the form that this needs.
#include "csrc/kernels/products/bfloat16/gemm.h"
#include "csrc/kernels/products/blocks.h"
#include "csrc/kernels/products/float_result.h"
#include "csrc/kernels/registry.h"
#include "csrc/kernels/rows.h"
#include "csrc/kernels/spatial/channels_last/methods.h"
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

template <typename T>
channels_last::Method<T> pixel_method_for(const Convolution& c) {
  if constexpr (std::is_same_v<T, float>) {
    if (channels_last::suits_winograd(c)) {
      return channels_last::by_winograd();
    }
  }
  return channels_last::is_depthwise(c) ? channels_last::by_combs<T>()
                                        : channels_last::by_patches<T>();
}

// How one call lays out its images.
struct Form {
  Form(const Call& call, const Layer& layer, const Tensor& input) {
    const Convolution& c = layer.convolution;
    const int64_t written = layer.is_transposed ? c.channels : c.filters;
    const bool is_so = layer.is_channels_last || (input.stride(1) == 1 && input.size(1) > 1);
    const bool may_stay_narrow = input.type() == Type::kBFloat16 && multiplies_bfloat16();
    // Registers run along the channels. Long lines of one dimension fill them as they are.
    const bool gains = input.dim() > 3 && (written >= 16 || channels_last::is_depthwise(c)) &&
                       (input.type() == Type::kFloat32 || may_stay_narrow);
    const bool fills_registers = c.groups == 1 || written >= 8 || channels_last::is_depthwise(c);
    is_last = call.chooses_layouts() ? is_so || gains : layer.is_channels_last;
    by_pixels = (is_last && fills_registers) ||
                (c.groups == 1 && c.in_plane() * c.taps() == 1 && c.out_plane() == 1);
    working = by_pixels && may_stay_narrow ? Type::kBFloat16 : Type::kFloat32;
  }

  template <typename Visit>
  void with_working_type(Visit visit) const {
    working == Type::kFloat32 ? visit(float()) : visit(BFloat16());
  }

  // Floats in the layout that the method reads: the tensor itself, if it has that.
  Tensor operand(const Tensor& tensor) const {
    return by_pixels ? contiguous(channels_last::as_pixels(tensor), working)
                     : contiguous(tensor, Type::kFloat32);
  }

  FloatResult make(Call& call, Ints sizes, Type type) const {
    return {call.make(0, sizes, type, Layer::strides_for(sizes, is_last)),
            Layer::strides_for(sizes, by_pixels), working};
  }

  bool is_last;    // Whether its results have their channels last.
  bool by_pixels;  // Whether its method works on such images.
  Type working;    // That of the images and weights that its method sees.
};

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
void convolve(Call& call, const Convolution& c, Form form, bool is_forward, const Tensor& given,
              const Tensor& weights, const float* bias, const FloatResult& out) {
  if (form.by_pixels) {
    form.with_working_type([&]<typename T>(T) {
      const channels_last::Method<T> method = pixel_method_for<T>(c);
      (is_forward ? method.forward : method.backward)(
          c, {given.data<T>(), weights, bias, out.data<T>(),
              out.is_result() ? call.epilogue() : nullptr});
    });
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
bool beats_torch(const Layer& layer, Form form, const Tensor& input, bool is_backward) {
  const Convolution& c = layer.convolution;
  if (input.type() != Type::kFloat32 || input.numel() == 0) {
    return input.numel() > 0 && form.working == Type::kBFloat16 && beats_torch_in_bfloat16();
  }
  const bool is_deep = is_backward && c.groups == 1 && c.images * c.out_plane() <= 2 * c.filters;
  if (form.by_pixels) {
    return ops::isa() != ops::Isa::kPortable || is_deep;
  }
  if (input.dim() != 4 || !input.is_contiguous() || form.is_last || layer.is_transposed) {
    return false;
  }
  if (c.groups > 1) {
    return depthwise::takes(c) && c.groups >= kFewestDepthwise && ops::isa() != ops::Isa::kPortable;
  }
  const bool is_measured = ops::isa() == ops::Isa::kAvx2 && !blas_is_tuned();
  return (c.taps() == 1 && is_measured) || is_deep;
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
  const Form form(call, layer, input);
  if (call.may_decline() && !beats_torch(layer, form, input, false)) {
    return false;
  }
  const FloatResult out = form.make(call, layer.output, input.type());
  if (out.floats().numel() > 0) {
    const Tensor starts = bias ? contiguous(*bias, Type::kFloat32) : Tensor();
    convolve(call, layer.convolution, form, !layer.is_transposed, form.operand(input),
             contiguous(weight, form.working), bias ? starts.data<float>() : nullptr, out);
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

template <typename T>
void sum_pixels(const T* slopes, int64_t pixels, int64_t channels, float* out) {
  for_ranges(
      pieces_of(channels, 16), 16 * pixels,
      [=](int64_t begin, int64_t end) FATWOOD_LAMBDA {
        sum_columns(pixels, 16 * begin, std::min(16 * end, channels), 1, out,
                    [=](int64_t pixel, int64_t channel)
                        FATWOOD_LAMBDA { return float{slopes[pixel * channels + channel]}; });
      },
      kFewestColumns / 16);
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
  const Form form(call, layer, input);
  if (call.may_decline() && !beats_torch(layer, form, input, true)) {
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

  // The input's gradient comes last, so that what follows on it finds it in the cache.
  const Tensor slopes = form.operand(gradient);
  if (wants(1)) {
    const Tensor pixels = form.operand(input);
    const Tensor &of_input = layer.is_transposed ? slopes : pixels,
                 &of_output = layer.is_transposed ? pixels : slopes;
    const bool is_last =
        layer.is_channels_last && !(call.chooses_layouts() && weight.is_contiguous());
    const FloatResult out(
        call.make(1, weight.sizes(), type, Layer::strides_for(weight.sizes(), is_last)),
        contiguous_strides(weight.sizes()));
    if (form.by_pixels) {
      form.with_working_type([&]<typename T>(T) {
        pixel_method_for<T>(c).weight_gradient(c, of_input.data<T>(), of_output.data<T>(),
                                               out.data());
      });
    } else {
      method_for(c).weight_gradient(c, of_input.data<float>(), of_output.data<float>(), out.data());
    }
    out.finish();
  }
  if (wants(2)) {
    const FloatResult out(call.make(2, {channels}, type), {1});
    form.with_working_type([&]<typename T>(T) {
      form.by_pixels ? sum_pixels(slopes.data<T>(), slopes.numel() / channels, channels, out.data())
                     : sum_planes(slopes, channels, out.data());
    });
    out.finish();
  }
  if (wants(0)) {
    convolve(call, c, form, layer.is_transposed, slopes, contiguous(weight, form.working), nullptr,
             form.make(call, input.sizes(), type));
  }
  return true;
}

const Registration rows{
    {"aten::convolution", 9, kNarrowFloats, convolution, Rank::kFirst, 5},
    {"aten::convolution_backward", 11, kNarrowFloats, convolution_backward, Rank::kFirst, 5},
};

}  // namespace
}  // namespace fatwood::kernels
