// Linear maps that work on each of the last dimensions by itself: resizing, averaging and padding.
#pragma once

#include "csrc/kernels/kernel.h"

namespace fatwood::kernels {

// A sparse matrix, which makes each position along an axis from some positions of the input.
struct AxisMap {
  struct Tap {
    int64_t from;
    double weight;
  };

  explicit AxisMap(int64_t input) : input(input) {}

  // Adds to the position that is being made. `next` finishes that one.
  void add(int64_t from, double weight);
  void next();

  int64_t output() const { return starts.size() - 1; }

  int64_t input;
  std::vector<Tap> taps;
  std::vector<int64_t> starts{0};  // Each position's first tap, and then their number.
};

// Gives the map of an axis of the forward op, which it numbers from the first that the op changes.
class MapMaker {
 public:
  template <typename Make>
  MapMaker(const Make& make)
      : make_(&make), call_([](const void* held, size_t axis, AxisMap& map) {
          (*static_cast<const Make*>(held))(axis, map);
        }) {}

  void operator()(size_t axis, AxisMap& map) const { call_(make_, axis, map); }

 private:
  const void* make_;
  void (*call_)(const void*, size_t, AxisMap&);
};

struct Separable {
  size_t rank;  // How many of the last dimensions it changes.
  Ints sizes;   // Of the result. The other dimensions must be the input's.
  bool is_channels_last;
  bool is_backward;  // It applies the transposes of the maps.
};

// Makes result 0 from a floating-point tensor. An empty tensor needs no maps.
bool map_axes(Call& call, const Tensor& input, const Separable& form, MapMaker make);

// The same for a forward op that only copies, on any type: each position has one tap, of weight 1.
bool gather_axes(Call& call, const Tensor& input, const Separable& form, MapMaker make);

}  // namespace fatwood::kernels
