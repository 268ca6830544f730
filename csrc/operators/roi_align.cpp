// fatwood::roi_align, which is ONNX's op, and its gradient. They compute on the CPU for any device.
#include <ATen/Parallel.h>
#include <ATen/core/Tensor.h>
#include <torch/library.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <span>
#include <vector>

namespace fatwood::operators {
namespace {

constexpr int64_t kMostSamples = 1 << 24;  // In one region.

struct Settings {
  int64_t height, width, sampling_ratio;
  double scale;
  bool half_pixel, takes_max;
};

// One element that a sample reads, along one axis or within a plane.
template <typename T>
struct Tap {
  int64_t index;
  T weight;
};

// Two taps for each sample of each bin. Those of a sample outside the image weigh nothing.
template <typename T>
std::vector<Tap<T>> taps_along(T first, T last, int64_t bins, int64_t size, const Settings& s) {
  const T scale = s.scale, shift = s.half_pixel ? 0.5 : 0, start = first * scale - shift;
  const T extent = last * scale - shift - start;
  const T step = (s.half_pixel ? extent : std::max<T>(extent, 1)) / bins;
  const T samples = s.sampling_ratio > 0 ? s.sampling_ratio : std::ceil(step);
  TORCH_CHECK_VALUE(std::isfinite(step) && samples * bins <= kMostSamples, "A region from ", first,
                    " to ", last, " is too large. Clip the regions to the image.");
  std::vector<Tap<T>> taps;
  for (int64_t bin = 0; bin < bins; ++bin) {
    for (int64_t i = 0; i < samples; ++i) {
      const T place = start + bin * step + (i + T(0.5)) * step / samples;
      const T inside = std::clamp<T>(place, 0, size - 1), counts = place >= -1 && place <= size;
      const int64_t low = std::min<int64_t>(inside, size - 1);
      taps.push_back({low, counts * (1 - (inside - low))});
      taps.push_back({std::min(low + 1, size - 1), counts * (inside - low)});
    }
  }
  return taps;
}

// Calls `use(index in the result, index in x, weight)` for each term of the result.
template <typename T, typename Use>
void for_each_term(const at::Tensor& x, const at::Tensor& regions, const at::Tensor& images,
                   const Settings& s, const Use& use) {
  const int64_t channels = x.size(1), plane = x.size(2) * x.size(3), bins = s.height * s.width;
  const T* values = x.const_data_ptr<T>();
  for (int64_t region = 0; region < regions.size(0); ++region) {
    const T* box = regions.const_data_ptr<T>() + region * 4;
    const int64_t image = images.const_data_ptr<int64_t>()[region];
    TORCH_CHECK_INDEX(image >= 0 && image < x.size(0), "A region is in image ", image, " of ",
                      x.size(0), ".");
    const auto rows = taps_along(box[1], box[3], s.height, x.size(2), s);
    const auto columns = taps_along(box[0], box[2], s.width, x.size(3), s);
    const int64_t down = rows.size() / s.height, across = columns.size() / s.width;
    const T share = s.takes_max ? 1 : T(4) / std::max<int64_t>(down * across, 1);
    at::parallel_for(0, channels, 16, [&](int64_t begin, int64_t end) {
      for (int64_t i = begin * bins; i < end * bins; ++i) {
        const int64_t base = (image * channels + i / bins) * plane, bin = i % bins;
        const int64_t result = region * channels * bins + i;
        std::optional<Tap<T>> best;
        for (const Tap<T>& row : std::span(rows).subspan(bin / s.width * down, down)) {
          for (const Tap<T>& column : std::span(columns).subspan(bin % s.width * across, across)) {
            const Tap<T> tap{base + row.index * x.size(3) + column.index,
                             row.weight * column.weight * share};
            if (!s.takes_max) {
              use(result, tap.index, tap.weight);
            } else if (!best ||
                       tap.weight * values[tap.index] > best->weight * values[best->index]) {
              best = tap;
            }
          }
        }
        if (best) {
          use(result, best->index, best->weight);
        }
      }
    });
  }
}

// With `gradient`, which is shaped like the result, it gives that of x.
at::Tensor compute(const std::optional<at::Tensor>& gradient, const at::Tensor& given,
                   const at::Tensor& given_regions, const at::Tensor& given_images,
                   const Settings& s) {
  const at::ScalarType type = given.scalar_type() == at::kDouble ? at::kDouble : at::kFloat;
  const at::Tensor x = given.to(at::kCPU, type).contiguous();
  const at::Tensor regions = given_regions.to(at::kCPU, type).contiguous();
  const at::Tensor images = given_images.to(at::kCPU, at::kLong).contiguous();
  TORCH_CHECK_VALUE(x.dim() == 4 && x.size(2) > 0 && x.size(3) > 0 && regions.dim() == 2 &&
                        regions.size(1) == 4 && images.numel() == regions.size(0),
                    "It takes images, regions as [count, 4] and an index for each, and is given ",
                    x.sizes(), ", ", regions.sizes(), " and ", images.sizes(), ".");
  TORCH_CHECK_VALUE(s.height > 0 && s.width > 0, "The result's height and width must be positive.");
  const std::array shape{regions.size(0), x.size(1), s.height, s.width};
  TORCH_CHECK_VALUE(!gradient || gradient->sizes() == at::IntArrayRef(shape),
                    "The gradient must be shaped like the result.");
  const at::Tensor source = gradient ? gradient->to(at::kCPU, type).contiguous() : x;
  const at::Tensor sums = x.new_zeros(gradient ? x.sizes() : at::IntArrayRef(shape));
  const auto add_up = [&]<typename T>(T* to) {
    const T* from = source.const_data_ptr<T>();
    const bool is_backward = gradient.has_value();
    for_each_term<T>(x, regions, images, s, [=](int64_t result, int64_t input, T weight) {
      to[is_backward ? input : result] += weight * from[is_backward ? result : input];
    });
  };
  type == at::kDouble ? add_up(sums.mutable_data_ptr<double>())
                      : add_up(sums.mutable_data_ptr<float>());
  return sums.to(given.options());
}

at::Tensor align(const at::Tensor& x, const at::Tensor& regions, const at::Tensor& images,
                 int64_t height, int64_t width, int64_t sampling_ratio, double scale,
                 bool half_pixel, bool takes_max) {
  return compute({}, x, regions, images,
                 {height, width, sampling_ratio, scale, half_pixel, takes_max});
}

at::Tensor align_backward(const at::Tensor& gradient, const at::Tensor& x,
                          const at::Tensor& regions, const at::Tensor& images, int64_t height,
                          int64_t width, int64_t sampling_ratio, double scale, bool half_pixel,
                          bool takes_max) {
  return compute(gradient, x, regions, images,
                 {height, width, sampling_ratio, scale, half_pixel, takes_max});
}

}  // namespace

TORCH_LIBRARY_FRAGMENT(fatwood, m) {
  const std::string rest =
      "Tensor x, Tensor regions, Tensor images, int height, int width, int sampling_ratio, "
      "float scale, bool half_pixel, bool takes_max) -> Tensor";
  m.def(("roi_align(" + rest).c_str());
  m.def(("roi_align_backward(Tensor gradient, " + rest).c_str());
  m.impl("roi_align", c10::DispatchKey::CompositeExplicitAutograd, &align);
  m.impl("roi_align_backward", c10::DispatchKey::CompositeExplicitAutograd, &align_backward);
}

}  // namespace fatwood::operators
