#include "csrc/kernels/layers/maxima.h"

#include <cstring>

#include "csrc/kernels/layers/loops.h"

namespace fatwood::kernels {
namespace {

constexpr int32_t kNowhere = INT32_MAX;  // The place of the padding, which loses every tie.
constexpr int64_t kWidestVectorised = 16;

// A row of the best elements so far, and of their places in the plane.
template <typename T>
struct Best {
  FATWOOD_INLINE Best operator+(int64_t shift) const { return {values + shift, places + shift}; }

  T* values;
  int32_t* places;
};

// Room for such rows, which is all padding at first.
template <typename T>
struct Scratch {
  [[gnu::noinline]] explicit Scratch(int64_t count)
      : values(count, -INFINITY), places(count, kNowhere), first{values.data(), places.data()} {}

  std::vector<T> values;
  std::vector<int32_t> places;
  Best<T> first;
};

template <typename T>
FATWOOD_INLINE bool beats(T value, int32_t place, T best, int32_t best_place) {
  const bool is_later = place > best_place;
  return (value > best) | ((value == best) & !is_later) |
         ((value != value) & ((best == best) | is_later));
}

// Takes in elements that come after those that `best` has seen. Their places are `step` apart.
template <bool kPlaces, typename T>
FATWOOD_INLINE void take_row(const T* row, int64_t width, int32_t place, int32_t step,
                             bool is_first, Best<T> best) {
  for_overlapping(width, [=](int64_t i) FATWOOD_LAMBDA {
    const T value = row[i], old = best.values[i];
    const bool wins = is_first | (value > old) | (value != value);
    best.values[i] = wins ? value : old;
    if constexpr (kPlaces) {
      const int32_t old_place = best.places[i];
      best.places[i] = wins ? place + static_cast<int32_t>(i) * step : old_place;
    }
  });
}

// Parts the even columns from the odd ones, so that windows with a stride of 2 read dense vectors.
template <typename T>
FATWOOD_INLINE void unzip(const T* row, int64_t pairs, T* even, T* odd) {
  for (int64_t first = 0; first < pairs; first += kLanes) {
    FATWOOD_LANES
    for (int64_t lane = 0; lane < kLanes; ++lane) {
      even[first + lane] = row[2 * (first + lane)];
      odd[first + lane] = row[2 * (first + lane) + 1];
    }
  }
}

// Takes in one element of each of `count` windows. Rows have room for whole vectors.
template <bool kPlaces, typename T>
FATWOOD_INLINE void take_tap(Best<T> taps, int64_t count, Best<T> so_far, Best<T> best) {
  for (int64_t first = 0; first < count; first += kLanes) {
    FATWOOD_LANES
    for (int64_t lane = 0; lane < kLanes; ++lane) {
      const int64_t i = first + lane;
      const T value = taps.values[i], old = so_far.values[i];
      if constexpr (kPlaces) {
        const int32_t place = taps.places[i], old_place = so_far.places[i];
        const bool wins = beats(value, place, old, old_place);
        best.values[i] = wins ? value : old;
        best.places[i] = wins ? place : old_place;
      } else {
        best.values[i] = ops::maximum(value, old);
      }
    }
  }
}

// `columns` starts in the padding. Returns the result, which is in one of the rows.
template <bool kPlaces, typename T>
FATWOOD_INLINE Best<T> take_columns(Best<T> columns, const Windows& across, Best<T> even,
                                    Best<T> odd, Best<T> best) {
  if (across.stride == 2) {
    const int64_t pairs = across.output + (across.kernel - 1) / 2;
    unzip(columns.values, pairs, even.values, odd.values);
    unzip(columns.places, kPlaces ? pairs : 0, even.places, odd.places);
    columns = even;
  }
  Best<T> so_far = columns;
  for (int64_t tap = 1; tap < across.kernel; ++tap, so_far = best) {
    const Best<T> taps = across.stride == 1 ? columns + tap : (tap % 2 ? odd : even) + tap / 2;
    take_tap<kPlaces>(taps, across.output, so_far, best);
  }
  return so_far;
}

template <typename T>
FATWOOD_INLINE void take_windows(Best<T> columns, std::span<const Window> windows, int64_t dilation,
                                 Best<T> best) {
  for (size_t i = 0; i < windows.size(); ++i) {
    T top = -INFINITY;
    int32_t place = kNowhere;
    FATWOOD_SCALAR
    for (int64_t tap = 0; tap < windows[i].count; ++tap) {
      const int64_t from = windows[i].first + tap * dilation;
      const bool wins = beats(columns.values[from], columns.places[from], top, place);
      top = wins ? columns.values[from] : top;
      place = wins ? columns.places[from] : place;
    }
    best.values[i] = top;
    best.places[i] = place;
  }
}

// Calls `visit(line, is_first)` for each line of the input that both windows cover.
template <typename Visit>
FATWOOD_INLINE void for_lines(const Pooling& pooling, Window layer, Window row, Visit visit) {
  const Windows &deep = pooling.axes[0], &down = pooling.axes[1];
  for (int64_t d = 0; d < layer.count; ++d) {
    for (int64_t h = 0; h < row.count; ++h) {
      visit((layer.first + d * deep.dilation) * down.input + row.first + h * down.dilation,
            d + h == 0);
    }
  }
}

// A dilated window can miss the input.
template <typename T>
[[gnu::noinline, gnu::cold]] void take_nothing(int64_t count, Best<T> best) {
  std::fill_n(best.values, count, -INFINITY);
  std::fill_n(best.places, count, kNowhere);
}

FATWOOD_INLINE void write_indices(const int32_t* places, int64_t count, int64_t* out) {
  for_overlapping(
      count, [=](int64_t i) FATWOOD_LAMBDA { out[i] = places[i] == kNowhere ? -1 : places[i]; });
}

// The windows along each axis.
using Lists = std::array<std::vector<Window>, 3>;

// It goes down the lines of a window first, which is dense, and then across.
template <bool kPlaces, typename T>
void pool_planes(const Pooling& pooling, const Lists& lists, int64_t planes, const T* inputs,
                 T* outputs, int64_t* indices) {
  const Windows across = pooling.axes[2];
  const bool is_vectorised = kIsFloat<T> && across.kernel > 0 && across.stride <= 2 &&
                             across.output > 1 && across.kernel <= kWidestVectorised &&
                             across.dilation == 1;
  const int64_t size = pooling.axes[0].input * pooling.axes[1].input * across.input;
  const int64_t padded = across.input + 2 * kLanes + 2 * kWidestVectorised;
  const int64_t pooled = across.output + kLanes + kWidestVectorised, room = padded + 3 * pooled;
  for_ranges_in<T>(
      planes, size * 4, [=, &pooling, &lists](int64_t begin, int64_t end) FATWOOD_LAMBDA {
        const Scratch<T> scratch(room);
        const Best<T> columns = scratch.first + kWidestVectorised;
        const Best<T> even = scratch.first + padded, odd = even + pooled;
        int64_t done = begin * lists[0].size() * lists[1].size() * across.output;
        for (const T* plane = inputs + begin * size; plane < inputs + end * size; plane += size) {
          for (const Window& layer : lists[0]) {
            for (const Window& row : lists[1]) {
              for_lines(pooling, layer, row, [&](int64_t line, bool is_first) FATWOOD_LAMBDA {
                const int64_t place = line * across.input;
                take_row<kPlaces>(plane + place, across.input, place, 1, is_first, columns);
              });
              Best<T> best = odd + pooled;
              if (layer.count == 0 || row.count == 0) {
                take_nothing(across.output, best);
              } else if (!is_vectorised) {
                take_windows(columns, lists[2], across.dilation, best);
              } else if constexpr (kIsFloat<T>) {
                best = take_columns<kPlaces>(columns + -across.padding, across, even, odd, best);
              }
              std::memcpy(outputs + done, best.values, across.output * sizeof(T));
              if (kPlaces && indices) {
                write_indices(best.places, across.output, indices + done);
              }
              done += across.output;
            }
          }
        }
      });
}

// With the channels last, each vector holds some channels of one pixel.
template <bool kPlaces>
void pool_pixels(const Pooling& pooling, const Lists& lists, const float* inputs, float* outputs,
                 int64_t* indices) {
  const Windows across = pooling.axes[2];
  const int64_t channels = pooling.sizes[1], depth = lists[0].size(), height = lists[1].size();
  const int64_t size = pooling.axes[0].input * pooling.axes[1].input * across.input * channels;
  const auto body = [=, &pooling, &lists](int64_t begin, int64_t end) FATWOOD_LAMBDA {
    const Scratch<float> scratch(channels);
    for (int64_t turn = begin, done = begin * across.output * channels; turn < end; ++turn) {
      const float* const sample = inputs + turn / height / depth * size;
      const Window layer = lists[0][turn / height % depth], row = lists[1][turn % height];
      for (const Window& window : lists[2]) {
        const Best<float> best{outputs + done, scratch.first.places};
        if (layer.count == 0 || row.count == 0 || window.count == 0) {
          take_nothing(channels, best);
        }
        for_lines(pooling, layer, row, [&](int64_t line, bool is_first) FATWOOD_LAMBDA {
          for (int64_t tap = 0; tap < window.count; ++tap) {
            const int64_t place = line * across.input + window.first + tap * across.dilation;
            take_row<kPlaces>(sample + place * channels, channels, place, 0, is_first && tap == 0,
                              best);
          }
        });
        if constexpr (kPlaces) {
          write_indices(best.places, channels, indices + done);
        }
        done += channels;
      }
    }
  };
  for_ranges(pooling.sizes[0] * depth * height, across.input * channels * 4, body);
}

Lists lists_of(const Pooling& pooling) {
  Lists lists;
  FATWOOD_SCALAR
  for (size_t axis = 0; axis < 3; ++axis) {
    for (int64_t position = 0; position < pooling.axes[axis].output; ++position) {
      lists[axis].push_back(pooling.axes[axis].at(position));
    }
  }
  return lists;
}

}  // namespace

void find_maxima(const Pooling& pooling, int64_t planes, const float* x, float* out,
                 int64_t* indices) {
  (indices ? pool_planes<true, float> : pool_planes<false, float>)(pooling, lists_of(pooling),
                                                                   planes, x, out, indices);
}

void find_maxima(const Pooling& pooling, int64_t planes, const double* x, double* out,
                 int64_t* indices) {
  pool_planes<true>(pooling, lists_of(pooling), planes, x, out, indices);
}

void find_maxima_channels_last(const Pooling& pooling, const float* x, float* out,
                               int64_t* indices) {
  (indices ? pool_pixels<true> : pool_pixels<false>)(pooling, lists_of(pooling), x, out, indices);
}

}  // namespace fatwood::kernels
