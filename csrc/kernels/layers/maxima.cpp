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

// Rows of `width` elements, at rising places. There is at least one.
template <typename T>
struct Rows {
  const T* data;
  std::span<const int32_t> places;
  int64_t stride;  // From one place to the next.
  int32_t step;    // How much the place grows along a row.
  int64_t width;
};

// The best of each of kCount columns.
template <bool kPlaces, int64_t kCount, typename T>
FATWOOD_INLINE void take_some(Rows<T> rows, int64_t first, Best<T> best) {
  T values[kCount];
  int32_t places[kCount];
  std::fill_n(values, kCount, -INFINITY);
  std::fill_n(places, kCount, rows.places[0]);
  for (const int32_t place : rows.places) {
    const T* const row = rows.data + place * rows.stride + first;
    FATWOOD_LANES
    for (int64_t lane = 0; lane < kCount; ++lane) {
      const T value = row[lane], old = values[lane];
      const int32_t old_place = places[lane];
      const bool wins = (value > old) | (value != value);
      values[lane] = wins ? value : old;
      places[lane] = wins ? place : old_place;
    }
  }
  std::memcpy(best.values + first, values, sizeof(values));
  if constexpr (kPlaces) {
    FATWOOD_LANES
    for (int64_t lane = 0; lane < kCount; ++lane) {
      best.places[first + lane] = places[lane] + static_cast<uint32_t>(first + lane) * rows.step;
    }
  }
}

template <bool kPlaces, typename T>
FATWOOD_INLINE void take_rows(Rows<T> rows, Best<T> best) {
  if (rows.width < kLanes) {
    FATWOOD_SCALAR
    for (int64_t column = 0; column < rows.width; ++column) {
      take_some<kPlaces, 1>(rows, column, best);
    }
    return;
  }
  for (int64_t next = 0; next < rows.width; next += kLanes) {
    take_some<kPlaces, kLanes>(rows, std::min(next, rows.width - kLanes), best);
  }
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

// The places at which the lines start that both windows cover.
[[gnu::noinline]] void list_lines(const Pooling& pooling, Window layer, Window row,
                                  std::vector<int32_t>& places) {
  const auto& [deep, down, across] = pooling.axes;
  places.clear();
  for (int64_t d = 0; d < layer.count; ++d) {
    for (int64_t h = 0; h < row.count; ++h) {
      const int64_t line =
          (layer.first + d * deep.dilation) * down.input + row.first + h * down.dilation;
      places.push_back(line * across.input);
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
        std::vector<int32_t> lines;
        const Best<T> columns = scratch.first + kWidestVectorised;
        const Best<T> even = scratch.first + padded, odd = even + pooled;
        int64_t done = begin * lists[0].size() * lists[1].size() * across.output;
        for (const T* plane = inputs + begin * size; plane < inputs + end * size; plane += size) {
          for (const Window& layer : lists[0]) {
            for (const Window& row : lists[1]) {
              list_lines(pooling, layer, row, lines);
              Best<T> best = odd + pooled;
              if (!lines.empty()) {
                // A narrow line is read as a whole vector, if the input goes on that far. Then the
                // padding is put back.
                const bool reads_on = across.input < kLanes &&
                                      inputs + planes * size - plane - lines.back() >= kLanes;
                take_rows<kPlaces, T>({plane, lines, 1, 1, reads_on ? kLanes : across.input},
                                      columns);
                if (reads_on) {
                  std::fill_n(columns.values + across.input, kLanes, -INFINITY);
                  std::fill_n(columns.places + across.input, kLanes, kNowhere);
                }
              }
              if (lines.empty()) {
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
  const int64_t widest = std::ranges::max(lists[2], {}, &Window::count).count;
  const auto body = [=, &pooling, &lists](int64_t begin, int64_t end) FATWOOD_LAMBDA {
    const Scratch<float> scratch(channels);
    std::vector<int32_t> lines, pixels;
    for (int64_t turn = begin, done = begin * across.output * channels; turn < end; ++turn) {
      const float* const sample = inputs + turn / height / depth * size;
      list_lines(pooling, lists[0][turn / height % depth], lists[1][turn % height], lines);
      pixels.resize(lines.size() * widest);
      for (const Window& window : lists[2]) {
        size_t count = 0;
        for (const int32_t line : lines) {
          FATWOOD_SCALAR
          for (int64_t tap = 0; tap < window.count; ++tap) {
            pixels[count++] = line + window.first + tap * across.dilation;
          }
        }
        const Best<float> best{outputs + done, scratch.first.places};
        count == 0 ? take_nothing(channels, best)
                   : take_rows<kPlaces, float>(
                         {sample, {pixels.data(), count}, channels, 0, channels}, best);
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
