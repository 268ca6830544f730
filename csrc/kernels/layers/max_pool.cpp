#include <cstring>

#include "csrc/base/copy.h"
#include "csrc/base/threads.h"
#include "csrc/kernels/layers/formats.h"
#include "csrc/kernels/layers/maxima.h"
#include "csrc/kernels/layers/staging.h"
#include "csrc/kernels/registry.h"

namespace fatwood::kernels {
namespace {

// Torch's adaptive pooling of volumes is always row-major.
Sizes strides_of(Ints sizes, const Tensor& input, const Pooling& pooling) {
  const bool keeps_format = sizes.size() == pooling.rank + 2 && pooling.axes[0].kernel > 0;
  return strides_in_format(sizes, keeps_format && is_channels_last(input));
}

bool accepts(const Call& call, const Tensor& input) {
  return kFloats.has(input.type()) ||
         call.refuse<TypeError>("Max pooling cannot take ", input.type(), ".");
}

bool run_forward(Call& call, const Pooling& pooling) {
  const Tensor& input = call[0].tensor();
  const size_t first = input.dim() - pooling.rank;
  const Factors shape(input.sizes(), first, first);
  if (shape.inner >= INT32_MAX) {
    return call.refuse("The planes of ", describe(input), " are too large for max pooling.");
  }
  if (!accepts(call, input)) {
    return false;
  }
  Staging staging(call, input.type());
  const Sizes strides = strides_of(pooling.sizes, input, pooling);
  const bool by_pixels = !strides.empty() && !staging.is_double();
  const Ints working = by_pixels ? Ints(strides) : Ints();
  const auto x = staging.read(&input, strides_in_format(input.sizes(), by_pixels));
  const auto out = staging.write(0, pooling.sizes, input.type(), strides, working);
  const Tensor indices =
      call.wants(1) ? call.make(1, pooling.sizes, Type::kInt64, strides) : Tensor();
  const bool is_ready = !indices.defined() || has_strides(indices, working);
  const Tensor dense = is_ready ? indices : empty(pooling.sizes, Type::kInt64);
  int64_t* const places = dense.defined() ? dense.mutable_data<int64_t>() : nullptr;
  const auto run = [&]<typename T>(T* results) {
    find_maxima(pooling, shape.outer, static_cast<const T*>(x), results, places);
  };
  if (bytes_for(pooling.sizes, input.type()) > 0) {
    by_pixels             ? find_maxima_channels_last(pooling, x, out, places)
    : staging.is_double() ? run(static_cast<double*>(out))
                          : run(static_cast<float*>(out));
  }
  if (!is_ready) {
    copy(indices, dense);
  }
  return staging.finish();
}

// A block has `size` pixels of `channels` elements, and `count` pixels once it is pooled.
template <typename T>
void scatter(int64_t blocks, int64_t size, int64_t count, int64_t channels, const T* gradients,
             const int64_t* indices, T* out) {
  parallel_for(0, blocks, grain((size + count) * channels), [=](int64_t begin, int64_t end) {
    for (int64_t block = begin; block < end; ++block) {
      T* const sums = out + block * size * channels;
      std::memset(sums, 0, size * channels * sizeof(T));
      const auto add = [=](int64_t i, int64_t step, int64_t channel) {
        if (const int64_t index = indices[i]; index >= 0 && index < size) [[likely]] {
          sums[index * step + channel] += gradients[i];
        } else {
          FATWOOD_CHECK_INDEX(index == -1, "The index ", indices[i], " is outside a pooled plane.");
        }
      };
      for (int64_t pixel = block * count; channels == 1 && pixel < (block + 1) * count; ++pixel) {
        add(pixel, 1, 0);
      }
      for (int64_t pixel = block * count; channels > 1 && pixel < (block + 1) * count; ++pixel) {
        for (int64_t channel = 0; channel < channels; ++channel) {
          add(pixel * channels + channel, channels, channel);
        }
      }
    }
  });
}

bool run_backward(Call& call, const Pooling& pooling, const Tensor& indices) {
  const Tensor &gradient = call[0].tensor(), &input = call[1].tensor();
  pooling.check_result(gradient);
  pooling.check_result(indices);
  if (indices.type() != Type::kInt64) {
    return call.refuse<TypeError>("Indices must be int64, not ", indices.type(), ".");
  }
  if (!accepts(call, input)) {
    return false;
  }
  const size_t first = input.dim() - pooling.rank;
  const Factors shape(input.sizes(), first, first);
  const int64_t count = Factors(pooling.sizes, first, first).inner;
  const Sizes strides = strides_of(input.sizes(), input, pooling),
              pooled = strides_of(pooling.sizes, input, pooling);
  const int64_t channels = strides.empty() ? 1 : input.size(1);
  const Tensor dense = with_strides(indices, pooled);
  Staging staging(call, input.type());
  const auto run = [&](auto* loops) {
    loops(shape.outer / channels, shape.inner, count, channels, staging.read(&gradient, pooled),
          dense.data<int64_t>(), staging.write(0, input.sizes(), input.type(), strides, strides));
  };
  staging.is_double() ? run(scatter<double>) : run(scatter<float>);
  return staging.finish();
}

// From the argument `self` on.
Pooling sliding(const Call& call, size_t first, size_t rank) {
  return Pooling::sliding(call[first].tensor(), rank, call.arguments().subspan(first + 1),
                          &call[first + 4], call[first + 5].boolean());
}

template <size_t kRank>
bool max_pool(Call& call) {
  if (is_better_declined(call, true)) {
    return false;
  }
  return run_forward(call, sliding(call, 0, kRank));
}

template <size_t kRank>
bool max_pool_backward(Call& call) {
  return run_backward(call, sliding(call, 1, kRank), call[7].tensor());
}

template <size_t kRank>
bool adaptive(Call& call) {
  return run_forward(call, Pooling::adaptive(call[0].tensor(), kRank, call[1].integers()));
}

template <size_t kRank>
bool adaptive_backward(Call& call) {
  const Ints sizes = call[0].tensor().sizes();
  const Ints pooled = sizes.last(std::min(kRank, sizes.size()));
  return run_backward(call, Pooling::adaptive(call[1].tensor(), kRank, pooled), call[2].tensor());
}

constexpr Types kIndexed = kFloats | Types{Type::kInt64};

const Registration rows{
    {"aten::max_pool2d_with_indices", 6, kIndexed, max_pool<2>, Rank::kFirst},
    {"aten::max_pool3d_with_indices", 6, kIndexed, max_pool<3>},
    {"aten::max_pool2d_with_indices_backward", 8, kIndexed, max_pool_backward<2>},
    {"aten::max_pool3d_with_indices_backward", 8, kIndexed, max_pool_backward<3>},
    {"aten::adaptive_max_pool2d", 2, kIndexed, adaptive<2>},
    {"aten::adaptive_max_pool3d", 2, kIndexed, adaptive<3>},
    {"aten::adaptive_max_pool2d_backward", 3, kIndexed, adaptive_backward<2>},
    {"aten::adaptive_max_pool3d_backward", 3, kIndexed, adaptive_backward<3>},
};

}  // namespace
}  // namespace fatwood::kernels
