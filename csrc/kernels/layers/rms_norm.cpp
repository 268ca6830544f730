#include <limits>

#include "csrc/kernels/layers/formats.h"
#include "csrc/kernels/layers/loops.h"
#include "csrc/kernels/layers/staging.h"
#include "csrc/kernels/registry.h"
#include "csrc/kernels/tensors/layouts.h"

namespace fatwood::kernels {
namespace {

template <typename T>
void normalise(int64_t rows, int64_t width, double eps, const T* inputs, const T* w, T* outputs,
               T* scales) {
  for_rows_in<T>(rows, width * 3, [=](int64_t row) FATWOOD_LAMBDA {
    const T* const x = inputs + row * width;
    const double squares = sum_in<T>(width, [=](int64_t i) FATWOOD_LAMBDA { return x[i] * x[i]; });
    const T scale = scales[row] = static_cast<T>(1 / std::sqrt(squares / width + eps));
    FATWOOD_VECTORISE
    for (int64_t i = 0; i < width; ++i) {
      outputs[row * width + i] = x[i] * scale * w[i];
    }
  });
}

template <typename T>
void differentiate(int64_t rows, int64_t width, const T* g, const T* x, const T* scales, const T* w,
                   T* of_input, T* of_weight) {
  for_rows_in<T>(of_input ? rows : 0, width * 4, [=](int64_t row) FATWOOD_LAMBDA {
    const int64_t first = row * width;
    const T scale = scales[row];
    const auto along = [=](int64_t i)
                           FATWOOD_LAMBDA { return g[first + i] * w[i] * (x[first + i] * scale); };
    const auto slope = static_cast<T>(sum_in<T>(width, along) / width);
    FATWOOD_VECTORISE
    for (int64_t i = 0; i < width; ++i) {
      of_input[first + i] = (g[first + i] * w[i] - x[first + i] * scale * slope) * scale;
    }
  });
  if (of_weight) {
    const auto sums = sum_each_column<T>(rows, width, [=](int64_t row, int64_t i) FATWOOD_LAMBDA {
      return Sums<T>{0, g[row * width + i] * (x[row * width + i] * scales[row])};
    });
    std::ranges::transform(sums, of_weight, &Sums<double>::product);
  }
}

// Results have the input's strides. The loops take its rows in the order of their memory, which
// spares a copy of heads that have been transposed.
struct Layout {
  Layout(const Tensor& input, size_t dims)
      : shape(input.sizes(), input.dim() - dims, input.dim()),
        strides(strides_like(input)),
        one_a_row(input.sizes()) {
    std::fill(one_a_row.end() - dims, one_a_row.end(), 1);
    if (dims == 1 && shape.middle > 1 && strides.back() == 1) {
      working = of_scales = strides;
      for (int64_t& stride : of_scales) {
        stride = std::max<int64_t>(stride / shape.middle, 1);
      }
    }
  }

  Factors shape;
  Sizes strides, one_a_row, working, of_scales;
};

bool accepts(const Call& call, const Tensor& input, Ints shape, const Tensor* weight) {
  if (shape.empty() || shape.size() > input.sizes().size() ||
      shape != Ints(input.sizes().last(shape.size())) || std::ranges::count(shape, 0)) {
    return call.refuse("RMS norm over ", shape, " cannot take ", describe(input), ".");
  }
  return !weight || (weight->sizes() == shape && weight->type() == input.type()) ||
         call.refuse("RMS norm of ", describe(input), " over ", shape, " cannot have a weight of ",
                     describe(*weight), ".");
}

bool rms_norm(Call& call) {
  const Tensor &input = call[0].tensor(), *const weight = call[2].optional_tensor();
  const Sizes dims = call[1].integers();
  if (!accepts(call, input, dims, weight)) {
    return false;
  }
  const Layout layout(input, dims.size());
  const int64_t width = layout.shape.middle;
  Staging staging(call, input.type());
  const auto run = [&]<typename T>(T) {
    normalise<T>(layout.shape.outer, width,
                 call[3].is_none() ? std::numeric_limits<T>::epsilon() : call[3].real(),
                 staging.read(&input, layout.working), staging.read_or(weight, width, 1),
                 staging.write(0, input.sizes(), input.type(), layout.strides, layout.working),
                 staging.write(1, layout.one_a_row, input.type(), {}, layout.of_scales));
  };
  staging.is_double() ? run(double()) : run(float());
  return staging.finish();
}

bool rms_norm_backward(Call& call) {
  const Tensor &gradient = call[0].tensor(), &input = call[1].tensor(), &scale = call[3].tensor();
  const Tensor* const weight = call[4].optional_tensor();
  const Sizes dims = call[2].integers();
  if (!accepts(call, input, dims, weight)) {
    return false;
  }
  const Layout layout(input, dims.size());
  if (gradient.sizes() != input.sizes() || scale.sizes() != Ints(layout.one_a_row)) {
    return call.refuse("The gradient ", describe(gradient), " and the scales ", describe(scale),
                       " are not those of ", describe(input), ".");
  }
  const int64_t width = layout.shape.middle;
  Staging staging(call, input.type());
  const auto run = [&](auto* loops) {
    loops(layout.shape.outer, width, staging.read(&gradient, layout.working),
          staging.read(&input, layout.working), staging.read(&scale, layout.of_scales),
          staging.read_or(weight, width, 1),
          call.wants(0)
              ? staging.write(0, input.sizes(), input.type(), layout.strides, layout.working)
              : Staging::Elements{},
          staging.write_if_wanted(1, dims, input.type()));
  };
  staging.is_double() ? run(differentiate<double>) : run(differentiate<float>);
  return staging.finish();
}

constexpr Types kWide{Type::kFloat32, Type::kFloat64};

const Registration rows{
    {"aten::_fused_rms_norm", 4, kWide, rms_norm, Rank::kFirst},
    {"aten::_fused_rms_norm_backward", 6, kWide, rms_norm_backward, Rank::kFirst},
};

}  // namespace
}  // namespace fatwood::kernels
