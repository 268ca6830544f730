// A convolution as a product. Its left factor has a row for each pixel of the output, with all that
// the pixel sees. Only a block of those rows exists at a time.
#include <bit>
#include <cstring>
#include <optional>

#include "csrc/base/copy.h"
#include "csrc/kernels/products/bfloat16/pairs.h"
#include "csrc/kernels/products/blocks.h"
#include "csrc/kernels/products/packed.h"
#include "csrc/kernels/products/tiles.h"
#include "csrc/kernels/rows.h"
#include "csrc/kernels/spatial/channels_last/methods.h"
#include "csrc/kernels/unchanging.h"

namespace fatwood::kernels::channels_last {
namespace {

// Few weights give threads too little to share, so their sums are cut into parts. The sizes alone
// decide how.
constexpr int64_t kMostParts = 32, kFloatsOfParts = 1 << 19;

constexpr int64_t kRowsOfTiles = 24;  // The tiles of both types divide it.

bool is_product(const Convolution& c) { return c.is_pointwise() && c.groups == 1; }
int64_t depth_of(const Convolution& c) { return c.taps() * c.channels; }

template <typename T>
int64_t floats_for(int64_t elements) {
  return pieces_of(elements * sizeof(T), sizeof(float));
}

// A block stays in the L2 cache, unless that leaves too few rows to repay reading the weights.
int64_t block_rows(const Convolution& c) {
  return std::clamp<int64_t>(32768 / depth_of(c), 48, 192);
}

// Calls `visit(at, from, count)` for the runs that make up some rows. `from` is a place in the
// input, or -1 for padding.
template <typename Visit>
FATWOOD_INLINE void for_runs(const Convolution& c, int64_t group, int64_t first, int64_t rows,
                             Visit visit) {
  const auto [z, y, x] = c.axes;
  const int64_t channels = c.channels, width = c.groups * channels, depth = depth_of(c);
  const bool joins = c.groups == 1 && x.dilation == 1;
  for (int64_t done = 0, pixels; done < rows; done += pixels) {
    const int64_t line = (first + done) / x.out, out_x = (first + done) % x.out;
    const int64_t image = line / y.out / z.out, out_z = line / y.out % z.out, out_y = line % y.out;
    pixels = std::min(rows - done, x.out - out_x);
    for (int64_t tap = 0; tap < z.taps * y.taps; ++tap) {
      const int64_t in_z = out_z * z.stride + tap / y.taps * z.dilation - z.padding;
      const int64_t in_y = out_y * y.stride + tap % y.taps * y.dilation - y.padding;
      const bool is_inside = in_z >= 0 && in_z < z.in && in_y >= 0 && in_y < y.in;
      const int64_t start =
          is_inside ? ((image * z.in + in_z) * y.in + in_y) * x.in * width + group * channels : 0;
      const int64_t last_joined = is_inside && joins ? x.in - x.taps : -1;
      int64_t at = done * depth + tap * x.taps * channels, left = out_x * x.stride - x.padding;
      for (int64_t pixel = 0; pixel < pixels; ++pixel, at += depth, left += x.stride) {
        if (left >= 0 && left <= last_joined) {
          visit(at, start + left * width, x.taps * channels);
          continue;
        }
        for (int64_t tap_x = 0; tap_x < x.taps; ++tap_x) {
          const int64_t in_x = left + tap_x * x.dilation;
          const bool is_met = is_inside && in_x >= 0 && in_x < x.in;
          visit(at + tap_x * channels, is_met ? start + in_x * width : -1, channels);
        }
      }
    }
  }
}

// A call of memcpy would take longer than the few floats of a first layer's run do.
template <typename T>
FATWOOD_INLINE void copy_run(const T* from, int64_t count, T* to) {
  constexpr int64_t kPiece = 8;
  if (count < kPiece || count > 4 * kPiece) {
    std::memcpy(to, from, count * sizeof(T));
    return;
  }
  for (int64_t first = 0; first < 3 * kPiece; first += kPiece) {
    if (first + kPiece < count) {
      std::memcpy(to + first, from + first, kPiece * sizeof(T));
    }
  }
  std::memcpy(to + count - kPiece, from + count - kPiece, kPiece * sizeof(T));
}

// Patches overlap, so this takes one thread.
void scatter(const Convolution& c, const float* patches, int64_t group, int64_t first, int64_t rows,
             float* sums) {
  for_ranges(1, 0, [=, c = &c](int64_t, int64_t) FATWOOD_LAMBDA {
    for_runs(*c, group, first, rows, [=](int64_t at, int64_t to, int64_t count) FATWOOD_LAMBDA {
      FATWOOD_VECTORISE
      for (int64_t i = 0; i < (to < 0 ? 0 : count); ++i) {
        sums[to + i] += patches[at + i];
      }
    });
  });
}

// The weights of each group as a packed right factor: a column for each filter, or for the way back
// a row for each.
template <typename T>
class Panels {
 public:
  Panels(const Convolution& c, const Tensor& weight, bool is_backward)
      : k_(is_backward ? c.filters : depth_of(c)), n_(is_backward ? depth_of(c) : c.filters) {
    const int64_t depth = depth_of(c), floats = c.groups * packed_floats<T>(k_, n_);
    const auto prepare = [&](float* to) {
      const Tensor by_taps = contiguous(weight.view({c.groups * c.filters, c.taps(), c.channels},
                                                    {depth, 1, c.taps()}, weight.offset()));
      for (int64_t group = 0; group < c.groups; ++group) {
        const MatrixOf<T> rows{by_taps.data<T>() + group * c.filters * depth, depth, 1};
        pack(ProductOf<T>{{}, is_backward ? rows : rows.transposed(), {}, {}, 0, 0, n_, k_},
             to + group * packed_floats<T>(k_, n_));
      }
    };
    data_ = prepared_copy(
        weight, {kPatchPanels, is_backward, weight.offset(), c.groups, c.channels, k_, n_}, floats,
        prepare);
    if (!data_) {
      prepare(own_.emplace(floats).data());
      data_ = own_->data();
    }
  }

  template <typename Out>
  ProductOf<T, Out> product(int64_t group, MatrixOf<T> a, int64_t rows, Out* out,
                            int64_t out_stride) const {
    const float* const packed = data_ + group * packed_floats<T>(k_, n_);
    return {a, {}, nullptr, out, out_stride, rows, n_, k_, packed, packed_width(n_)};
  }

 private:
  int64_t k_, n_;
  const float* data_;
  std::optional<Scratch> own_;
};

template <typename T>
void multiply_pixels(const Convolution& c, const Operands<T>& o, MatrixOf<T> weights, int64_t k,
                     int64_t n) {
  ProductOf<T> product{{o.given, k, 1}, weights, o.bias, o.out, n, c.images * c.out_plane(), n, k};
  product.packed = packed_copy(o.weight, product);
  product.packed_width = packed_width(n);
  product.epilogue = o.epilogue;
  multiply(product);
}

template <typename T>
void forward(const Convolution& c, const Operands<T>& o) {
  if (is_product(c)) {
    return multiply_pixels<T>(c, o, {o.weight.template data<T>(), 1, c.channels}, c.channels,
                              c.filters);
  }
  const Panels<T> panels(c, o.weight, false);
  const int64_t depth = depth_of(c), width = c.groups * c.filters, all = c.images * c.out_plane();
  // With few blocks, threads share the columns of one.
  const bool is_few = all < 4 * thread_count() * block_rows(c) && all * depth < 1 << 22;
  const int64_t step = is_few ? all : even_step(all, block_rows(c), kRowsOfTiles);
  share(pieces_of(all, step), [&](int64_t block) {
    const int64_t first = block * step, rows = std::min(step, all - first);
    const Scratch memory(floats_for<T>(rows * depth));
    T *const patches = reinterpret_cast<T*>(memory.data()), *const out = o.out + first * width;
    for (int64_t group = 0; group < c.groups; ++group) {
      gather(c, o.given, group, first, rows, patches);
      ProductOf<T> product =
          panels.product(group, {patches, depth, 1}, rows, out + group * c.filters, width);
      product.bias = o.bias ? o.bias + group * c.filters : nullptr;
      product.epilogue = c.groups == 1 ? o.epilogue : nullptr;
      multiply(product);
    }
    hand_over(c.groups == 1 ? nullptr : o.epilogue, out, rows, width, width);
  });
}

// With fewer tasks than threads, they run in turn, and the threads share each one's products.
template <typename Task>
void share_if_enough(int64_t count, const Task& task) {
  if (count >= thread_count()) {
    return share(count, task);
  }
  for (int64_t index = 0; index < count; ++index) {
    task(index);
  }
}

template <typename T>
void backward(const Convolution& c, const Operands<T>& o) {
  if (is_product(c)) {
    return multiply_pixels<T>(c, o, {o.weight.template data<T>(), c.channels, 1}, c.filters,
                              c.channels);
  }
  const Panels<T> panels(c, o.weight, true);
  const int64_t depth = depth_of(c), width = c.groups * c.channels, filters = c.groups * c.filters;
  // Small images go together, so that each reading of the weights serves enough rows.
  const int64_t together = even_step(
      c.images,
      std::clamp<int64_t>(block_rows(c) / c.out_plane(), 1, pieces_of(c.images, thread_count())));
  share_if_enough(pieces_of(c.images, together), [&](int64_t task) {
    const int64_t image = task * together, images = std::min(together, c.images - image);
    const int64_t pixels = images * c.in_plane(), all = images * c.out_plane();
    constexpr bool kRounds = !std::is_same_v<T, float>;
    const Scratch own(kRounds ? pixels * width : 0);
    T* const out = o.out + image * c.in_plane() * width;
    float* const sums = kRounds ? own.data() : reinterpret_cast<float*>(out);
    std::fill_n(sums, o.bias ? 0 : pixels * width, 0.0f);
    for (int64_t pixel = 0; o.bias && pixel < pixels; ++pixel) {
      std::copy_n(o.bias, width, sums + pixel * width);
    }
    const int64_t step = even_step(all, 2 * block_rows(c), kRowsOfTiles);
    const Scratch patches(step * depth);
    for (int64_t done = 0; done < all; done += step) {
      const int64_t first = image * c.out_plane() + done, rows = std::min(step, all - done);
      for (int64_t group = 0; group < c.groups; ++group) {
        const MatrixOf<T> given{o.given + first * filters + group * c.filters, filters, 1};
        multiply(panels.product(group, given, rows, patches.data(), depth));
        scatter(c, patches.data(), group, done, rows, sums);
      }
    }
    if constexpr (kRounds) {
      pairs::round_rows({sums, 0, 1}, 1, pixels * width, out, 0);
    }
    hand_over(o.epilogue, out, pixels, width, width);
  });
}

template <typename T>
void weight_gradient(const Convolution& c, const T* input, const T* gradient, float* out) {
  const int64_t depth = depth_of(c), filters = c.groups * c.filters, size = filters * depth;
  const int64_t all = c.images * c.out_plane(), most_rows = kBlockDepth * sizeof(float) / sizeof(T);
  const int64_t parts = std::bit_floor<uint64_t>(std::clamp<int64_t>(
      kFloatsOfParts / size, 1, std::min(kMostParts, pieces_of(all, 2 * kBlockDepth))));
  const bool is_final = parts == 1 && c.taps() == 1;
  const Scratch own(is_final ? 0 : parts * size);
  float* const sums = is_final ? out : own.data();
  share_if_enough(parts, [&](int64_t part) {
    const int64_t begin = all * part / parts, end = all * (part + 1) / parts;
    const int64_t step = is_product(c) ? end - begin : even_step(end - begin, most_rows);
    const Scratch memory(is_product(c) ? 0 : floats_for<T>(step * depth));
    T* const patches = reinterpret_cast<T*>(memory.data());
    for (int64_t first = begin; first < end; first += step) {
      const int64_t rows = std::min(step, end - first);
      for (int64_t group = 0; group < c.groups; ++group) {
        if (!is_product(c)) {
          gather(c, input, group, first, rows, patches);
        }
        ProductOf<T, float> product{{gradient + first * filters + group * c.filters, 1, filters},
                                    {is_product(c) ? input + first * depth : patches, depth, 1},
                                    nullptr,
                                    sums + part * size + group * c.filters * depth,
                                    depth,
                                    c.filters,
                                    depth,
                                    rows};
        product.adds = first > begin;
        multiply(product);
      }
    }
  });
  const int64_t taps = c.taps(), channels = c.channels;
  for_rows(is_final ? 0 : filters, depth * (parts + 1), [=](int64_t filter) FATWOOD_LAMBDA {
    float* const totals = sums + filter * depth;
    for (const float* other = totals + size; other < sums + parts * size; other += size) {
      FATWOOD_VECTORISE
      for (int64_t i = 0; i < depth; ++i) {
        totals[i] += other[i];
      }
    }
    for (int64_t tap = 0; tap < taps; ++tap) {
      for (int64_t channel = 0; channel < channels; ++channel) {
        out[filter * depth + channel * taps + tap] = totals[tap * channels + channel];
      }
    }
  });
}

}  // namespace

template <typename T>
void gather(const Convolution& c, const T* input, int64_t group, int64_t first, int64_t rows,
            T* patches, uint8_t padding) {
  const int64_t depth = depth_of(c);
  for_ranges(rows, depth, [=, c = &c](int64_t begin, int64_t end) FATWOOD_LAMBDA {
    T* const to = patches + begin * depth;
    for_runs(*c, group, first + begin, end - begin,
             [=](int64_t at, int64_t from, int64_t count) FATWOOD_LAMBDA {
               from < 0 ? void(std::memset(to + at, padding, count * sizeof(T)))
                        : copy_run(input + from, count, to + at);
             });
  });
}

template void gather(const Convolution&, const float*, int64_t, int64_t, int64_t, float*, uint8_t);
template void gather(const Convolution&, const uint8_t*, int64_t, int64_t, int64_t, uint8_t*,
                     uint8_t);

Tensor as_pixels(const Tensor& images) {
  Sizes sizes(images.sizes()), strides(images.strides());
  std::rotate(sizes.begin() + 1, sizes.begin() + 2, sizes.end());
  std::rotate(strides.begin() + 1, strides.begin() + 2, strides.end());
  return images.view(sizes, strides, images.offset());
}

template <typename T>
Method<T> by_patches() {
  return {forward<T>, backward<T>, weight_gradient<T>};
}

template Method<float> by_patches();
template Method<BFloat16> by_patches();

}  // namespace fatwood::kernels::channels_last
