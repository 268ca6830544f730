#include "csrc/kernels/spatial/stencils.h"

#include <algorithm>

// clang-format off
#include "csrc/kernels/vectors.h"
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "csrc/kernels/spatial/stencils.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace fatwood::kernels::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;
constexpr hn::ScalableTag<float> d;
using Vector = hn::Vec<decltype(d)>;
constexpr int64_t kWidth = hn::MaxLanes(d);

HWY_NOINLINE Vector load_few(const float* from, int64_t offset, int64_t count) {
  return count > 0 ? hn::LoadN(d, from + offset, count) : hn::Zero(d);
}

// `count` lanes from `offset` on, for which `mask` is set, and then zeros.
HWY_INLINE Vector load_last(const float* from, int64_t offset, int64_t count,
                            hn::Mask<decltype(d)> mask, const float* end) {
  return HWY_LIKELY(offset + kWidth <= end - from)
             ? hn::IfThenElseZero(mask, hn::LoadU(d, from + offset))
             : load_few(from, offset, count);
}

HWY_INLINE void store_before(Vector values, float* to, int64_t offset, const float* end) {
  if (const int64_t room = end - to - offset; HWY_LIKELY(room >= kWidth)) {
    hn::StoreU(values, d, to + offset);
  } else if (room > 0) {
    hn::StoreN(values, d, to + offset, room);
  }
}

// It moves on by `count` floats, and may pass the end.
HWY_INLINE void fetch(const float*& from, int64_t count) {
#pragma GCC unroll 1
  for (int64_t done = 0; done < count; done += 16) {
    __builtin_prefetch(from + done, 0, 2);
  }
  from += count;
}

template <int kHeight>
HWY_INLINE void add_stack(const float* from, int64_t pitch, const float* weights, int64_t step,
                          Vector* sums) {
  Vector factors[kHeight];
  for (int i = 0; i < kHeight; ++i) {
    factors[i] = hn::Set(d, weights[i * step]);
  }
#pragma GCC unroll 16
  for (int line = 0; line < kBandRows + kHeight - 1; ++line, from += pitch) {
    const Vector values = hn::LoadU(d, from);
#pragma GCC unroll 8
    for (int i = 0; i < kHeight; ++i) {
      if (line - i >= 0 && line - i < kBandRows) {
        sums[line - i] = hn::MulAdd(factors[i], values, sums[line - i]);
      }
    }
  }
}

template <int kHeight>
HWY_INLINE void correlate_stack(const float* from, int64_t pitch, const Vector* slopes, float* sums,
                                int64_t step) {
  Vector totals[kHeight];
  for (int i = 0; i < kHeight; ++i) {
    totals[i] = hn::Zero(d);
  }
#pragma GCC unroll 16
  for (int line = 0; line < kBandRows + kHeight - 1; ++line, from += pitch) {
    const Vector values = hn::LoadU(d, from);
#pragma GCC unroll 8
    for (int i = 0; i < kHeight; ++i) {
      if (line - i >= 0 && line - i < kBandRows) {
        totals[i] = hn::MulAdd(slopes[line - i], values, totals[i]);
      }
    }
  }
  for (int i = 0; i < kHeight; ++i, sums += step * kWidth) {
    hn::Store(hn::Add(totals[i], hn::Load(d, sums)), d, sums);
  }
}

}  // namespace

void stage(const Staging& staging, const float* plane, const float* end, float* staged) {
  const Staging s = staging;
  const int64_t span = s.stride_x * kWidth, whole = (s.width - 1) / span * span;
  const int64_t rest = s.width - whole;
  const auto lower = hn::FirstN(d, rest),
             upper = hn::FirstN(d, std::max<int64_t>(rest - kWidth, 0));
  float *const evens = staged + s.offset(0, s.left), *const odds = staged + s.offset(0, s.left + 1);
  for (int64_t y = 0; y < s.height; ++y, plane += s.width) {
    const int64_t row = s.row_offset(y + s.top);
    if (s.stride_x == 1) {
      for (int64_t x = 0; x < whole; x += kWidth) {
        hn::StoreU(hn::LoadU(d, plane + x), d, evens + row + x);
      }
      hn::StoreU(load_last(plane, whole, rest, lower, end), d, evens + row + whole);
      continue;
    }
#pragma GCC unroll 1
    for (int64_t x = 0; x <= whole; x += span) {
      const Vector low =
          x < whole ? hn::LoadU(d, plane + x) : load_last(plane, x, rest, lower, end);
      const Vector high = x < whole ? hn::LoadU(d, plane + x + kWidth)
                                    : load_last(plane, x + kWidth, rest - kWidth, upper, end);
      hn::StoreU(hn::ConcatEven(d, high, low), d, evens + row + x / 2);
      hn::StoreU(hn::ConcatOdd(d, high, low), d, odds + row + x / 2);
    }
  }
}

void unstage(const Staging& staging, const float* staged, float* plane, const float* end) {
  const Staging s = staging;
  for (int64_t y = 0; y < s.height; ++y, plane += s.width) {
    const float* from = staged + s.row_offset(y);
    for (int64_t x = 0; x < s.width; x += s.stride_x * kWidth, from += kWidth) {
      const Vector evens = hn::LoadU(d, from);
      if (s.stride_x == 1) {
        store_before(evens, plane, x, end);
      } else {
        const Vector odds = hn::LoadU(d, from + s.phase_size);
        store_before(hn::InterleaveWholeLower(d, evens, odds), plane, x, end);
        store_before(hn::InterleaveWholeUpper(d, evens, odds), plane, x + kWidth, end);
      }
    }
  }
}

void apply(const Stencil& stencil, const float* staged, const float* weights, float bias,
           float* out, int64_t out_pitch, const float* next) {
  const int64_t pitch = stencil.pitch, last = (stencil.width - 1) / kWidth * kWidth;
  for (int64_t y = 0; y < stencil.rows; y += kBandRows) {
    const int64_t rows = stencil.rows - y;
    const float* ahead = out + (y + 2 * kBandRows) * out_pitch;
    // The last register of a row may reach into the next row, so it is written first.
    for (int64_t turn = -kWidth; turn < last; turn += kWidth) {
      const int64_t x = turn < 0 ? last : turn;
      fetch(next, stencil.fetched);
      fetch(ahead, kBandRows * kWidth);
      Vector sums[kBandRows];
      for (Vector& sum : sums) {
        sum = hn::Set(d, bias);
      }
      for (const Stack& stack : stencil.stacks) {
        const float *const from = staged + y * pitch + x + stack.offset, *const own =
                                                                             weights + stack.tap;
        stack.height == 3   ? add_stack<3>(from, pitch, own, stack.tap_step, sums)
        : stack.height == 5 ? add_stack<5>(from, pitch, own, stack.tap_step, sums)
        : stack.height == 2 ? add_stack<2>(from, pitch, own, stack.tap_step, sums)
                            : add_stack<1>(from, pitch, own, stack.tap_step, sums);
      }
#pragma GCC unroll 8
      for (int i = 0; i < kBandRows; ++i) {
        if (i < rows) {
          hn::StoreU(sums[i], d, out + (y + i) * out_pitch + x);
        }
      }
    }
  }
}

void correlate(const Stencil& stencil, const float* staged, const float* gradient, int64_t count,
               const float* end, float* sums, const float* next) {
  const int64_t pitch = stencil.pitch, width = stencil.width;
  for (int64_t y = 0; y < stencil.rows; y += kBandRows) {
    const float* ahead = gradient + (y + 2 * kBandRows) * width;
    for (int64_t x = 0; x < width; x += kWidth) {
      const int64_t lanes = std::min(kWidth, width - x), first = y * width + x;
      const int64_t last = first + (kBandRows - 1) * width;
      fetch(next, stencil.fetched);
      fetch(ahead, kBandRows * kWidth);
      Vector slopes[kBandRows];
      if (last + lanes <= count && last + kWidth <= end - gradient) {
        const auto mask = hn::FirstN(d, lanes);
        for (int i = 0; i < kBandRows; ++i) {
          slopes[i] = hn::IfThenElseZero(mask, hn::LoadU(d, gradient + first + i * width));
        }
      } else {
#pragma GCC unroll 8
        for (int i = 0; i < kBandRows; ++i) {
          const int64_t at = first + i * width;
          slopes[i] = load_few(gradient, at, std::min(lanes, count - at));
        }
      }
      for (const Stack& stack : stencil.stacks) {
        const float* const from = staged + y * pitch + x + stack.offset;
        float* const own = sums + stack.tap * kWidth;
        stack.height == 3   ? correlate_stack<3>(from, pitch, slopes, own, stack.tap_step)
        : stack.height == 5 ? correlate_stack<5>(from, pitch, slopes, own, stack.tap_step)
        : stack.height == 2 ? correlate_stack<2>(from, pitch, slopes, own, stack.tap_step)
                            : correlate_stack<1>(from, pitch, slopes, own, stack.tap_step);
      }
    }
  }
}

}  // namespace fatwood::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace fatwood::kernels {

void stage(const Staging& staging, const float* plane, const float* end, float* staged) {
  FATWOOD_FOR_ISA(stage)(staging, plane, end, staged);
}

void unstage(const Staging& staging, const float* staged, float* plane, const float* end) {
  FATWOOD_FOR_ISA(unstage)(staging, staged, plane, end);
}

void apply(const Stencil& stencil, const float* staged, const float* weights, float bias,
           float* out, int64_t out_pitch, const float* next) {
  FATWOOD_FOR_ISA(apply)(stencil, staged, weights, bias, out, out_pitch, next);
}

void correlate(const Stencil& stencil, const float* staged, const float* gradient, int64_t count,
               const float* end, float* sums, const float* next) {
  FATWOOD_FOR_ISA(correlate)(stencil, staged, gradient, count, end, sums, next);
}

}  // namespace fatwood::kernels
#endif
