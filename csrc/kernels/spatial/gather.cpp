#include <algorithm>

#include "csrc/kernels/spatial/patches.h"

// clang-format off
#include "csrc/kernels/vectors.h"
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "csrc/kernels/spatial/gather.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace fatwood::kernels::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;
constexpr hn::ScalableTag<float> d;
constexpr int64_t kWidth = hn::MaxLanes(d);

constexpr int64_t kStreams = 8;        // Channels that are read side by side.
constexpr int64_t kFetchedAhead = 64;  // Their pieces are too short for the processor to notice.

// It reads only the run's own lanes.
HWY_NOINLINE void copy_lanes(const Gather& job, const Run& run, bool is_first) {
  for (int64_t channel = 0; channel < job.channels; ++channel) {
    float* const to = job.to + channel * job.to_stride + run.to;
    const int64_t from = job.from + channel * job.from_stride + run.from;
    if (is_first) {
      hn::Store(hn::Zero(d), d, to);
    }
    for (uint64_t lanes = run.lanes; lanes; lanes &= lanes - 1) {
      const int64_t lane = hwy::Num0BitsBelowLS1Bit_Nonzero64(lanes);
      to[lane] = job.input[from + lane * job.step];
    }
  }
}

template <int kStep, bool kIsFirst>
HWY_INLINE void copy_runs(const Gather& job) {
  const int64_t channels = job.channels, from_stride = job.from_stride, to_stride = job.to_stride;
  const int64_t lowest = -job.from;
  const int64_t highest =
      job.input.size() - job.from - (channels - 1) * from_stride - kStep * kWidth;
  for (const Run& run : kIsFirst ? job.firsts : job.others) {
    if (run.from < lowest || run.from > highest) [[unlikely]] {
      copy_lanes(job, run, kIsFirst);
      continue;
    }
    const auto mask = hn::LoadMaskBits(d, reinterpret_cast<const uint8_t*>(&run.lanes));
    const float* from = job.input.data() + (job.from + run.from);
    float* to = job.to + run.to;
#pragma GCC unroll 1
    for (int64_t left = channels; left > 0; --left, from += from_stride, to += to_stride) {
      if constexpr (kIsFirst) {
        __builtin_prefetch(from + kFetchedAhead);
      }
      auto values = hn::LoadU(d, from);
      if constexpr (kStep == 2) {
        values = hn::ConcatEven(d, hn::LoadU(d, from + kWidth), values);
      }
      hn::Store(hn::IfThenElse(mask, values, kIsFirst ? hn::Zero(d) : hn::Load(d, to)), d, to);
    }
  }
}

}  // namespace

void gather(const Gather& whole) {
  Gather job = whole;
  for (int64_t left = whole.channels; left > 0; left -= kStreams) {
    job.channels = std::min(left, kStreams);
    if (job.step == 1) {
      copy_runs<1, true>(job);
      copy_runs<1, false>(job);
    } else if (job.step == 2) {
      copy_runs<2, true>(job);
      copy_runs<2, false>(job);
    } else {
      for (const Run& run : job.firsts) {
        copy_lanes(job, run, true);
      }
      for (const Run& run : job.others) {
        copy_lanes(job, run, false);
      }
    }
    job.from += job.channels * job.from_stride;
    job.to += job.channels * job.to_stride;
  }
}

}  // namespace fatwood::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace fatwood::kernels {

void gather(const Gather& job) { FATWOOD_FOR_ISA(gather)(job); }

}  // namespace fatwood::kernels
#endif
