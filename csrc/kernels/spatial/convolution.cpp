// The backward pass of a two-dimensional convolution whose weights outweigh its images, as in the
// deep layers of a network. oneDNN spends most of its time there reordering the weights. As matrix
// products over the input's patches, they are read once, where they are.
#include "csrc/kernels/products/gemm.h"
#include "csrc/kernels/rows.h"

namespace fatwood::kernels {
namespace {

constexpr int64_t kLargestStep = 1 << 20;  // For strides and the like, so that no offset overflows.

using Pair = std::array<int64_t, 2>;

std::optional<Pair> pair_of(const c10::IValue& value, int64_t least) {
  const c10::ArrayRef<c10::IValue> items = value.toListRef();
  const auto fits = [&](const auto& item) {
    return item.toInt() >= least && item.toInt() <= kLargestStep;
  };
  if (items.empty() || items.size() > 2 || !std::ranges::all_of(items, fits)) {
    return std::nullopt;
  }
  return Pair{items.front().toInt(), items.back().toInt()};
}

// For each place of the output and each tap of the filter: its place in a plane of the input, or -1
// in the padding. False if the output's sizes are not those of this convolution.
bool find_taps(const at::Tensor& output, const at::Tensor& input, const at::Tensor& weight,
               Arguments steps, std::vector<int64_t>& taps) {
  const auto stride = pair_of(steps[0], 1), padding = pair_of(steps[1], 0),
             dilation = pair_of(steps[2], 1);
  if (!stride || !padding || !dilation) {
    return false;
  }
  for (const int d : {0, 1}) {
    const int64_t room =
        input.size(2 + d) + 2 * (*padding)[d] - (*dilation)[d] * (weight.size(2 + d) - 1);
    if (room < 1 || output.size(2 + d) != (room - 1) / (*stride)[d] + 1) {
      return false;
    }
  }
  const int64_t height = input.size(2), width = input.size(3);
  const int64_t across = output.size(3), filter_width = weight.size(3);
  taps.clear();
  for (int64_t place = 0; place < output.size(2) * across; ++place) {
    for (int64_t tap = 0; tap < weight.size(2) * filter_width; ++tap) {
      const int64_t y =
          place / across * (*stride)[0] + tap / filter_width * (*dilation)[0] - (*padding)[0];
      const int64_t x =
          place % across * (*stride)[1] + tap % filter_width * (*dilation)[1] - (*padding)[1];
      taps.push_back(y >= 0 && y < height && x >= 0 && x < width ? y * width + x : -1);
    }
  }
  return true;
}

}  // namespace

bool convolution_backward(Arguments arguments, Results& results) {
  const at::Tensor *gradient = dense_of(arguments[0]), *input = dense_of(arguments[1]);
  const at::Tensor* weight = dense_of(arguments[2]);
  if (!gradient || !input || !weight || gradient->dim() != 4 || input->dim() != 4 ||
      weight->dim() != 4 || arguments[7].toBool() || arguments[9].toInt() != 1) {
    return false;
  }
  const int64_t images = input->size(0), channels = input->size(1), filters = weight->size(0);
  const int64_t places = gradient->size(2) * gradient->size(3), rows = images * places;
  const int64_t area = weight->size(2) * weight->size(3), plane = input->size(2) * input->size(3);
  const int64_t depth = channels * area;
  thread_local std::vector<int64_t> tap_memory;
  if (rows > 2 * filters || gradient->size(0) != images || gradient->size(1) != filters ||
      weight->size(1) != channels ||
      !find_taps(*gradient, *input, *weight, arguments.slice(4), tap_memory)) {
    return false;
  }

  // Each has a row for each place of each image.
  thread_local std::vector<float> memory;
  memory.resize(std::max<size_t>(memory.size(), rows * (filters + depth)));
  float *const slopes = memory.data(), *const patches = slopes + rows * filters;
  const int64_t* const taps = tap_memory.data();
  const float *const gradients = floats_of(*gradient), *const pixels = floats_of(*input);
  for_rows(rows, filters, [=](int64_t row) FATWOOD_LAMBDA {
    const float* const first = gradients + row / places * filters * places + row % places;
    for (int64_t filter = 0; filter < filters; ++filter) {
      slopes[row * filters + filter] = first[filter * places];
    }
  });

  // Calls `visit` with the index of each pixel, or -1, and that of its place among the patches.
  const auto for_taps = [=](auto visit) {
    for_rows(images * channels, places * area * 4, [=](int64_t each) FATWOOD_LAMBDA {
      const int64_t first = each / channels * places * depth + each % channels * area;
      for (int64_t place = 0; place < places; ++place) {
        for (int64_t tap = 0; tap < area; ++tap) {
          const int64_t offset = taps[place * area + tap];
          visit(offset < 0 ? -1 : each * plane + offset, first + place * depth + tap);
        }
      }
    });
  };
  if (results.wants(1)) {
    for_taps([=](int64_t pixel, int64_t patch)
                 FATWOOD_LAMBDA { patches[patch] = pixel < 0 ? 0 : pixels[pixel]; });
    float* const out = results.floats(1, weight->sizes());
    multiply(
        {{slopes, 1, filters}, {patches, depth, 1}, nullptr, out, depth, filters, depth, rows});
  }
  if (results.wants(0)) {
    multiply({{slopes, filters, 1},
              {floats_of(*weight), depth, 1},
              nullptr,
              patches,
              depth,
              rows,
              depth,
              filters});
    float* const out = results.floats(0, input->sizes());
    std::fill_n(out, input->numel(), 0.0f);
    for_taps([=](int64_t pixel, int64_t patch) FATWOOD_LAMBDA {
      if (pixel >= 0) {
        out[pixel] += patches[patch];
      }
    });
  }
  if (results.wants(2)) {
    sum_columns(rows, 0, filters, 1, results.floats(2, {filters}),
                [=](int64_t row, int64_t filter)
                    FATWOOD_LAMBDA { return slopes[row * filters + filter]; });
  }
  return true;
}

}  // namespace fatwood::kernels
