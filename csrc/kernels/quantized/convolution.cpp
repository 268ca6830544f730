// A convolution with one group, as a quantised product with a row for each pixel of the output.
#include "csrc/base/host.h"
#include "csrc/base/threads.h"
#include "csrc/kernels/products/blocks.h"
#include "csrc/kernels/products/float_result.h"
#include "csrc/kernels/quantized/arguments.h"
#include "csrc/kernels/quantized/dots.h"
#include "csrc/kernels/registry.h"
#include "csrc/kernels/spatial/channels_last/methods.h"
#include "csrc/kernels/spatial/layer.h"

namespace fatwood::kernels::quantized {
namespace {

constexpr int64_t kBlockPixels = 16 * kStrip;

// The arguments are the input, the weight and its form, the filter's sizes, one that depends on the
// op, and then the settings of aten::convolution. `multiply` takes the Operands of some pixels.
template <typename In, typename Out, typename Multiply>
bool convolve(Call& call, const Weight& weight, Type type, uint8_t padding, Multiply multiply) {
  const Tensor& input = call[0].tensor();
  FATWOOD_CHECK_VALUE(input.dim() > 2, "A convolution cannot take ", describe(input), ".");
  Sizes shape(Ints{weight.rows, input.size(1)});
  shape.append(call[3].integers());
  Layer layer;
  const Tensor filters = empty({}, input.type()).view(shape, Sizes(shape.size()), 0);
  if (!layer.read(call, input, filters, 5)) {
    return false;
  }
  const Convolution& c = layer.convolution;
  FATWOOD_CHECK_VALUE(
      !layer.is_transposed && c.groups == 1 && filters.numel() == weight.rows * weight.columns,
      "A quantised weight of ", weight.columns, " columns does not fit filters of ", Ints(shape),
      ".");
  const bool is_last = call.chooses_layouts() || layer.is_channels_last;
  const FloatResult result(
      call.make(0, layer.output, type, Layer::strides_for(layer.output, is_last)),
      Layer::strides_for(layer.output, true), type);
  const Tensor pixels = contiguous(channels_last::as_pixels(input));
  const int64_t all = result.floats().numel() / weight.rows;
  const Epilogue* const epilogue = result.is_result() ? call.epilogue() : nullptr;
  if (all == 0 || c.is_pointwise()) {
    multiply(Operands<In, Out>{pixels.data<In>(), all, result.data<Out>(), epilogue});
    return result.finish(), true;
  }
  // With few blocks, threads share the columns of one.
  const bool is_few = all < 4 * thread_count() * kBlockPixels;
  const int64_t step = is_few ? all : kBlockPixels;
  share(pieces_of(all, step), [&](int64_t block) {
    const int64_t first = block * step, rows = std::min(step, all - first);
    const Scratch memory(pieces_of(rows * weight.columns * sizeof(In), sizeof(float)));
    In* const patches = reinterpret_cast<In*>(memory.data());
    channels_last::gather(c, pixels.data<In>(), 0, first, rows, patches, padding);
    multiply(Operands<In, Out>{patches, rows, result.data<Out>() + first * weight.rows, epilogue});
  });
  return result.finish(), true;
}

bool convolution(Call& call) {
  const Weight weight(call[1], call[2]);
  const Bias bias(call[4], weight);
  const bool rounds = call[11].boolean();
  FATWOOD_CHECK_TYPE(call[0].tensor().type() == Type::kFloat32, "The input must be float32.");
  return convolve<float, float>(call, weight, Type::kFloat32, 0,
                                [&](const Floats& o) { multiply(o, weight, bias.data, rounds); });
}

bool exact_convolution(Call& call) {
  const Weight weight(call[1], call[2], false);
  const Zero zero(call[0].tensor(), call[4].optional_tensor());
  return convolve<uint8_t, int32_t>(call, weight, Type::kInt32, zero.byte,
                                    [&](const auto& o) { multiply_exactly(o, zero, weight); });
}

const Registration rows{
    {"fatwood::quantized_convolution", 12, kParts, convolution, Rank::kFirst, 5},
    {"fatwood::integer_convolution", 11, kExactParts, exact_convolution, Rank::kFirst, 5},
};

}  // namespace
}  // namespace fatwood::kernels::quantized
