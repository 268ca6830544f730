#pragma once

#include <utility>

#include "csrc/base/tensor.h"
#include "ops/isa.h"

namespace fatwood {

// The way through one tensor's elements, in an order that the caller chooses.
class Walk {
 public:
  struct Axis {
    int64_t size;
    int64_t stride;
  };

  // Adds the next dimension, from the innermost out. It merges with the last one if it can.
  void add(int64_t size, int64_t stride) {
    if (size == 1) {
      return;
    }
    if (axes_[0].size == 1) {
      axes_[0] = {size, stride};
    } else if (stride == axes_.back().size * axes_.back().stride) {
      axes_.back().size *= size;
    } else {
      axes_.push_back({size, stride});
    }
  }

  std::span<const Axis> axes() const { return axes_; }
  bool is_dense() const { return axes_.size() == 1 && axes_[0].stride == 1; }

  // Sets out[i] to `convert` of the element at `first + i` of the walk, for each i below `count`.
  template <typename From, typename To, typename Convert>
  FATWOOD_INLINE void gather(const From* data, int64_t first, int64_t count, To* __restrict out,
                             Convert convert) const {
    const Axis* const axes = axes_.data();
    const size_t rank = axes_.size();
    int64_t place[Tensor::kMaxRank];
    int64_t offset = 0;
    for (size_t d = 0; d < rank; ++d) {
      place[d] = d + 1 < rank ? first % axes[d].size : first;
      first = d + 1 < rank ? first / axes[d].size : 0;
      offset += place[d] * axes[d].stride;
    }
    const int64_t stride = axes[0].stride;
    while (count > 0) {
      const int64_t run = std::min(count, axes[0].size - place[0]);
      const From* const from = data + offset;
      if (stride == 1) {
        FATWOOD_VECTORISE
        for (int64_t i = 0; i < run; ++i) {
          out[i] = convert(from[i]);
        }
      } else if (stride == 0) {
        std::fill_n(out, run, convert(*from));
      } else {
        for (int64_t i = 0; i < run; ++i) {
          out[i] = convert(from[i * stride]);
        }
      }
      out += run;
      count -= run;
      offset -= std::exchange(place[0], 0) * stride;
      for (size_t d = 1; d < rank; ++d) {
        offset += axes[d].stride;
        if (++place[d] < axes[d].size) {
          break;
        }
        offset -= std::exchange(place[d], 0) * axes[d].stride;
      }
    }
  }

 private:
  SmallVector<Axis, 4> axes_{Axis{1, 1}};
};

}  // namespace fatwood
