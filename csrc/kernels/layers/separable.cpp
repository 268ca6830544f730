#include "csrc/kernels/layers/separable.h"

#include <cstring>
#include <numeric>
#include <utility>

#include "csrc/base/copy.h"
#include "csrc/kernels/layers/formats.h"
#include "csrc/kernels/layers/loops.h"
#include "csrc/kernels/layers/staging.h"

namespace fatwood::kernels {
namespace {

using Tap = AxisMap::Tap;

AxisMap transposed(const AxisMap& map) {
  AxisMap result(map.output());
  result.taps.resize(map.taps.size());
  result.starts.resize(map.input + 1);
  for (const Tap& tap : map.taps) {
    ++result.starts[tap.from];
  }
  std::partial_sum(result.starts.begin(), result.starts.end(), result.starts.begin());
  for (int64_t position = map.output(); position-- > 0;) {
    for (int64_t tap = map.starts[position + 1]; tap-- > map.starts[position];) {
      result.taps[--result.starts[map.taps[tap].from]] = {position, map.taps[tap].weight};
    }
  }
  return result;
}

// Three maps, of which the first are of length 1 if the op has fewer.
std::vector<AxisMap> maps_of(const Tensor& input, const Separable& form, MapMaker make) {
  std::vector<AxisMap> maps;
  for (size_t axis = 0; axis < 3; ++axis) {
    AxisMap& map = maps.emplace_back(1);
    if (axis + form.rank < 3) {
      map.add(0, 1);
      map.next();
    } else {
      map.input = (form.is_backward ? form.sizes : input.sizes())[input.dim() + axis - 3];
      make(axis + form.rank - 3, map);
    }
    if (form.is_backward) {
      map = transposed(map);
    }
  }
  return maps;
}

// How many blocks the maps work on, and how many elements lie at each position of one.
std::pair<int64_t, int64_t> blocks_of(const Separable& form) {
  const size_t first = form.sizes.size() - form.rank;
  return form.is_channels_last ? std::pair(form.sizes[0], form.sizes[1])
                               : std::pair(Factors(form.sizes, first, first).outer, int64_t(1));
}

// One map, over a block seen as `outer` x the axis x `inner`.
struct Pass {
  const AxisMap* map;
  int64_t outer, inner;
};

bool is_identity(const AxisMap& map) {
  bool is_so = map.input == map.output();
  for (int64_t i = 0; is_so && i < map.input; ++i) {
    is_so = map.starts[i + 1] == i + 1 && map.taps[i].from == i && map.taps[i].weight == 1;
  }
  return is_so;
}

// Axes shrink from the outside in, and then grow from the inside out. So nothing in between is
// larger than both ends, and the innermost axis, which has no vectors, gets the least work.
SmallVector<Pass, 3> plan(const std::vector<AxisMap>& maps, int64_t channels) {
  SmallVector<Pass, 3> passes;
  int64_t lengths[] = {maps[0].input, maps[1].input, maps[2].input, channels};
  FATWOOD_SCALAR
  for (int turn = 0; turn < 6; ++turn) {
    const size_t axis = turn < 3 ? turn : 5 - turn;
    const AxisMap& map = maps[axis];
    const bool is_the_only = turn == 5 && passes.empty();
    if (is_the_only || ((map.output() > map.input) == (turn >= 3) && !is_identity(map))) {
      const Factors shape(lengths, axis, axis + 1);
      passes.push_back({&map, shape.outer, shape.inner});
      lengths[axis] = map.output();
    }
  }
  return passes;
}

// A long sum is taken in blocks, so that it loses no precision.
constexpr int64_t kBlock = 64;

template <typename T>
FATWOOD_INLINE void run_pass(Pass pass, const T* in, T* out) {
  const AxisMap& map = *pass.map;
  const Tap* const taps = map.taps.data();
  const int64_t* const starts = map.starts.data();
  const int64_t inner = pass.inner, length = map.output();
  for (int64_t row = 0; row < pass.outer; ++row, in += map.input * inner) {
    for (int64_t position = 0; position < length; ++position, out += inner) {
      const Tap *const first = taps + starts[position], *const end = taps + starts[position + 1];
      if (inner < kLanes) {
        for (int64_t i = 0; i < inner; ++i) {
          double sum = 0;
          FATWOOD_SCALAR
          for (const Tap* tap = first; tap < end; ++tap) {
            sum += tap->weight * in[tap->from * inner + i];
          }
          out[i] = static_cast<T>(sum);
        }
        continue;
      }
      for (int64_t next = 0; next < inner; next += kLanes) {
        const int64_t start = std::min(next, inner - kLanes);
        T totals[kLanes] = {};
        for (const Tap* tap = first; tap < end;) {
          T sums[kLanes] = {};
          for (const Tap* const stop = tap + std::min(kBlock, end - tap); tap < stop; ++tap) {
            const auto weight = static_cast<T>(tap->weight);
            const T* const from = in + tap->from * inner + start;
            FATWOOD_LANES
            for (int64_t lane = 0; lane < kLanes; ++lane) {
              sums[lane] += weight * from[lane];
            }
          }
          FATWOOD_LANES
          for (int64_t lane = 0; lane < kLanes; ++lane) {
            totals[lane] += sums[lane];
          }
        }
        std::memcpy(out + start, totals, sizeof(totals));
      }
    }
  }
}

template <typename T>
void run_passes(std::span<const Pass> passes, int64_t blocks, int64_t in_size, int64_t out_size,
                const T* in, T* out) {
  const int64_t room = std::max(in_size, out_size);
  for_ranges_in<T>(blocks, room * 4, [=](int64_t begin, int64_t end) FATWOOD_LAMBDA {
    const std::unique_ptr<T[]> between(new T[(passes.size() - 1) * room]);
    for (int64_t block = begin; block < end; ++block) {
      const T* from = in + block * in_size;
      for (size_t step = 0; step < passes.size(); ++step) {
        T* const to = step + 1 < passes.size() ? &between[step * room] : out + block * out_size;
        run_pass(passes[step], from, to);
        from = to;
      }
    }
  });
}

// Positions of a row that take neighbouring pixels.
struct Run {
  int64_t first, count;
};

Run longest_run(std::span<const Tap> taps) {
  Run longest{0, 1};
  for (int64_t i = 1, first = 0; i < std::ssize(taps); ++i) {
    first = taps[i].from == taps[i - 1].from + 1 ? first : i;
    longest = i - first < longest.count ? longest : Run{first, i - first + 1};
  }
  return longest;
}

// With a size of 0, a pixel has `bytes`.
template <size_t kSize>
void gather_pixels(std::span<const Tap> taps, int64_t bytes, const char* in, char* out) {
  bytes = kSize ? kSize : bytes;
  for (const Tap& tap : taps) {
    std::memcpy(out, in + tap.from * bytes, bytes);
    out += bytes;
  }
}

}  // namespace

void AxisMap::add(int64_t from, double weight) { taps.push_back({from, weight}); }
void AxisMap::next() { starts.push_back(taps.size()); }

bool map_axes(Call& call, const Tensor& input, const Separable& form, MapMaker make) {
  const Sizes strides = strides_in_format(form.sizes, form.is_channels_last);
  const int64_t count = bytes_for(form.sizes, Type::kUInt8);
  if (input.numel() == 0 || count == 0) {
    fill(call.make(0, form.sizes, input.type(), strides), 0);
    return true;
  }
  Staging staging(call, input.type());
  const auto in = staging.read(&input, strides_in_format(input.sizes(), form.is_channels_last));
  const auto out = staging.write(0, form.sizes, input.type(), strides, strides);
  const std::vector<AxisMap> maps = maps_of(input, form, make);
  const auto [blocks, channels] = blocks_of(form);
  const SmallVector<Pass, 3> passes = plan(maps, channels);
  const int64_t in_size = input.numel() / blocks, out_size = count / blocks;
  staging.is_double() ? run_passes<double>(passes, blocks, in_size, out_size, in, out)
                      : run_passes<float>(passes, blocks, in_size, out_size, in, out);
  return staging.finish();
}

bool gather_axes(Call& call, const Tensor& input, const Separable& form, MapMaker make) {
  const Tensor& result =
      call.make(0, form.sizes, input.type(), strides_in_format(form.sizes, form.is_channels_last));
  if (result.numel() == 0) {
    return true;
  }
  const Tensor dense = with_strides(input, strides_in_format(input.sizes(), form.is_channels_last));
  const std::vector<AxisMap> maps = maps_of(input, form, make);
  const auto [blocks, channels] = blocks_of(form);
  const int64_t bytes = channels * bytes_of(input.type()), depth = maps[0].output();
  const int64_t in_row = maps[2].input * bytes, out_row = maps[2].output() * bytes;
  const auto gather = bytes == 1   ? gather_pixels<1>
                      : bytes == 2 ? gather_pixels<2>
                      : bytes == 4 ? gather_pixels<4>
                                   : gather_pixels<0>;
  const std::span<const Tap> taps = maps[2].taps;
  const Run run = longest_run(taps);
  const auto gather_row = [&](const char* in, char* out) {
    const int64_t end = run.first + run.count;
    gather(taps.first(run.first), bytes, in, out);
    std::memcpy(out + run.first * bytes, in + taps[run.first].from * bytes, run.count * bytes);
    gather(taps.subspan(end), bytes, in, out + end * bytes);
  };
  const char* const source = dense.data<char>();
  char* const target = result.mutable_data<char>();
  const int64_t out_plane = maps[1].output() * out_row;
  parallel_for(0, blocks * depth, grain(out_plane / 4), [&](int64_t begin, int64_t end) {
    for (int64_t plane = begin; plane < end; ++plane) {
      const int64_t layer = plane / depth * maps[0].input + maps[0].taps[plane % depth].from;
      char* out = target + plane * out_plane;
      int64_t previous = -1;
      for (const Tap& row : maps[1].taps) {
        row.from == std::exchange(previous, row.from)
            ? void(std::memcpy(out, out - out_row, out_row))
            : gather_row(source + (layer * maps[1].input + row.from) * in_row, out);
        out += out_row;
      }
    }
  });
  return true;
}

}  // namespace fatwood::kernels
