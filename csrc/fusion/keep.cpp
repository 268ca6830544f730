#include "csrc/fusion/keep.h"

#include <algorithm>

#include "csrc/kernels/mask.h"

namespace fatwood::fusion {
namespace {

using kernels::Mask;

// Calls `visit(done, place, length)` for each run of elements along the walk's innermost axis.
template <typename Visit>
void for_runs(const Walk& walk, int64_t first, int64_t count, Visit visit) {
  const Walk::Axis inner = walk.axes()[0];
  for (int64_t done = 0, length; done < count; done += length) {
    int64_t place = 0, rest = first + done;
    for (const auto [size, stride] : walk.axes()) {
      place += rest % size * stride;
      rest /= size;
    }
    length = std::min(count - done, inner.size - (first + done) % inner.size);
    visit(done, place, length);
  }
}

}  // namespace

void keep(const Layout& layout, size_t key, double chance, int64_t first, int64_t count,
          float* out) {
  constexpr int64_t kBlock = std::tuple_size_v<Mask::Places>;
  const Mask mask(*layout.inputs[key]->data<int64_t>(), chance);
  const Walk::Axis inner = layout.places.axes()[0];
  if (inner.stride == 1 && inner.size >= kBlock / 2) {
    return for_runs(layout.places, first, count, [&](int64_t done, int64_t place, int64_t length) {
      mask.write(place, length, out + done);
    });
  }
  Mask::Places places{};
  float block[kBlock];
  for (int64_t start = 0; start < count; start += kBlock) {
    const int64_t left = std::min(kBlock, count - start);
    for_runs(layout.places, first + start, left,
             [&places, inner](int64_t done, int64_t place, int64_t length) {
               for (int64_t& next : std::span(places).subspan(done, length)) {
                 next = std::exchange(place, place + inner.stride);
               }
             });
    mask.write(places, block);
    std::copy_n(block, left, out + start);
  }
}

void keep(const Layout& layout, size_t key, double chance, int64_t first, int64_t count,
          double* out) {
  constexpr int64_t kStep = 128;
  float narrow[kStep];
  for (int64_t done = 0; done < count; done += kStep) {
    const int64_t length = std::min(kStep, count - done);
    keep(layout, key, chance, first + done, length, narrow);
    std::copy_n(narrow, length, out + done);
  }
}

}  // namespace fatwood::fusion
