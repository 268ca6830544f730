#include "csrc/kernels/quantized/dots.h"

#include <algorithm>
#include <bit>
#include <cstring>

// clang-format off
#include "csrc/kernels/vectors.h"
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "csrc/kernels/quantized/dots.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace fatwood::kernels::quantized::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;
constexpr hn::ScalableTag<float> d;
constexpr hn::RebindToSigned<decltype(d)> words;
constexpr hn::Repartition<uint8_t, decltype(d)> codes;
using Vector = hn::Vec<decltype(d)>;
using Words = hn::Vec<decltype(words)>;

constexpr int kWidth = hn::MaxLanes(d);

HWY_INLINE Vector scales_at(const Weight& weight, int64_t place) {
  constexpr hn::Rebind<uint16_t, decltype(d)> narrow;
  return weight.scales
             ? hn::LoadU(d, weight.scales + place)
             : hn::BitCast(d, hn::ShiftLeft<16>(hn::PromoteTo(
                                  words, hn::LoadU(narrow, &weight.narrow_scales[place].bits))));
}

}  // namespace

HWY_NOINLINE void store_tile(const Dots& dots, int64_t row, int64_t rows, const float* tile) {
  const int64_t first = dots.panel * kPanel, count = std::min(kPanel, dots.weight.rows - first);
  float* out = static_cast<float*>(dots.out) + row * dots.out_stride + first;
  for (; rows > 0; --rows, out += dots.out_stride, tile += kPanel) {
    for (int64_t j = 0; j < count; j += kWidth) {
      const Vector sums = hn::Load(d, tile + j);
      if (count == kPanel) {
        hn::StoreU(dots.bias ? sums + hn::LoadU(d, dots.bias + first + j) : sums, d, out + j);
      } else {
        hn::StoreN(dots.bias ? sums + hn::LoadN(d, dots.bias + first + j, count - j) : sums, d,
                   out + j, count - j);
      }
    }
  }
}

#if !HWY_ARCH_ARM_A64  // Its products are in arm_dots.cpp.
namespace {

constexpr hn::Repartition<int16_t, decltype(d)> halves;
constexpr hn::Repartition<int8_t, decltype(d)> values;
using Codes = hn::Vec<decltype(codes)>;

constexpr int kVectors = kPanel / kWidth, kTallest = kWidth == 16 ? 6 : kWidth == 8 ? 2 : 1;

// Without VNNI, the sums of 4-bit codes stay in 16 bits, which hold those of one run.
template <int kBits>
constexpr bool kIsShort = kBits == 4 && HWY_TARGET != HWY_AVX3;

template <int kBits>
HWY_INLINE Words add_dots(Words sums, Codes weights, const int8_t* four) {
  int32_t word;
  std::memcpy(&word, four, 4);
  const auto inputs = hn::BitCast(values, hn::Set(words, word));
  if constexpr (kIsShort<kBits>) {
    return hn::BitCast(
        words, hn::BitCast(halves, sums) + hn::SatWidenMulPairwiseAdd(halves, weights, inputs));
  } else {
#if HWY_TARGET == HWY_AVX3  // Highway has it only in a target that needs much else.
    asm("vpdpbusd %2, %1, %0" : "+v"(sums.raw) : "v"(weights.raw), "v"(inputs.raw));
    return sums;
#else
    return hn::SumOfMulQuadAccumulate(words, weights, inputs, sums);
#endif
  }
}

template <int kRows, int kBits>
HWY_INLINE void add_run(const uint8_t* lines, const Run* runs, Words (*sums)[kVectors]) {
#pragma GCC unroll 4
  for (int line = 0; line < kBits; ++line, lines += kLine) {
    __builtin_prefetch(lines + kAhead), __builtin_prefetch(lines + kAhead + 64);
#pragma GCC unroll 2
    for (int part = 0; part < 8 / kBits; ++part) {
#pragma GCC unroll 8
      for (int v = 0; v < kVectors; ++v) {
        Codes weights = hn::LoadU(codes, lines + v * kWidth * 4);
        if constexpr (kBits == 4) {
          weights = part ? hn::ShiftRight<4>(weights) : weights & hn::Set(codes, 15);
        }
#pragma GCC unroll 6
        for (int i = 0; i < kRows; ++i) {
          sums[i][v] =
              add_dots<kBits>(sums[i][v], weights, runs[i].values + (line * 8 / kBits + part) * 4);
        }
      }
    }
  }
}

template <int kRows, int kBits>
HWY_NOINLINE void scaled_tile(const Dots& dots, int64_t row) {
  const Weight& weight = dots.weight;
  const Run* runs = dots.runs + first_run_of(row, weight.runs());
  const uint8_t* lines = weight.codes_of(dots.panel, 0);
  int64_t place = weight.place_of(dots.panel, 0), left_in_group = weight.group_runs;
  Vector totals[kRows][kVectors];
  for (int i = 0; i < kRows; ++i) {
    for (Vector& total : totals[i]) {
      total = hn::Zero(d);
    }
  }
#pragma GCC unroll 1
  for (int64_t left = weight.runs(); left > 0; --left, runs += kStrip, lines += kBits * kLine) {
    Words sums[kRows][kVectors];
    for (int i = 0; i < kRows; ++i) {
      for (Words& sum : sums[i]) {
        sum = hn::Set(words, kIsShort<kBits> ? 0 : runs[i].start);
      }
    }
    add_run<kRows, kBits>(lines, runs, sums);
#pragma GCC unroll 8
    for (int v = 0; v < kVectors; ++v) {
      const Vector scales = scales_at(weight, place + v * kWidth);
#pragma GCC unroll 6
      for (int i = 0; i < kRows; ++i) {
        Words sum = sums[i][v];
        if constexpr (kIsShort<kBits>) {
          sum = hn::WidenMulPairwiseAdd(words, hn::BitCast(halves, sum), hn::Set(halves, 1)) +
                hn::Set(words, runs[i].start);
        }
        totals[i][v] =
            hn::MulAdd(hn::ConvertTo(d, sum), scales * hn::Set(d, runs[i].scale), totals[i][v]);
      }
    }
    if (--left_in_group == 0) {
      place += kPanel, left_in_group = weight.group_runs;
    }
  }
  HWY_ALIGN float tile[kRows * kPanel];
  for (int i = 0; i < kRows; ++i) {
    for (int v = 0; v < kVectors; ++v) {
      hn::Store(totals[i][v], d, tile + i * kPanel + v * kWidth);
    }
  }
  HWY_NAMESPACE::store_tile(dots, row, kRows, tile);
}

template <int kRows>
HWY_NOINLINE void exact_tile(const Dots& dots, int64_t row) {
  const Weight& weight = dots.weight;
  const Run* runs = dots.runs + first_run_of(row, weight.runs());
  const uint8_t* lines = weight.codes_of(dots.panel, 0);
  Words sums[kRows][kVectors];
  for (int v = 0; v < kVectors; ++v) {
    const int64_t place = dots.panel * kPanel + v * kWidth;
    const Words start =
        hn::LoadU(words, weight.row_totals + place) * hn::Set(words, -dots.input_zero);
    for (int i = 0; i < kRows; ++i) {
      sums[i][v] =
          start - hn::LoadU(words, weight.row_zeros + place) * hn::Set(words, runs[i].start);
    }
  }
#pragma GCC unroll 1
  for (int64_t left = weight.runs(); left > 0; --left, runs += kStrip, lines += 8 * kLine) {
    add_run<kRows, 8>(lines, runs, sums);
  }
  HWY_ALIGN float tile[kRows * kPanel];
  for (int i = 0; i < kRows; ++i) {
    for (int v = 0; v < kVectors; ++v) {
      hn::Store(hn::BitCast(d, sums[i][v]), d, tile + i * kPanel + v * kWidth);
    }
  }
  HWY_NAMESPACE::store_tile(dots, row, kRows, tile);
}

template <int kRows>
void tiles_from(const Dots& dots, int64_t row) {
  for (; row + kRows <= dots.rows; row += kRows) {
    dots.weight.row_zeros   ? exact_tile<kRows>(dots, row)
    : dots.weight.bits == 4 ? scaled_tile<kRows, 4>(dots, row)
                            : scaled_tile<kRows, 8>(dots, row);
  }
  if constexpr (kRows > 1) {
    tiles_from<(kRows > 2 ? 2 : 1)>(dots, row);
  }
}

}  // namespace

void multiply_panel(const Dots& dots) { tiles_from<kTallest>(dots, 0); }
#endif

void round_row(const float* row, int64_t columns, int32_t zero, Run* runs) {
  constexpr hn::Rebind<int8_t, decltype(d)> bytes;
  for (; columns > 0; columns -= kRun, row += kRun, runs += kStrip) {
    HWY_ALIGN float padded[kRun];
    if (columns < kRun) {
      std::fill(std::copy_n(row, columns, padded), padded + kRun, 0.0f);
    }
    const float* const from = columns < kRun ? padded : row;
    Words most = hn::Zero(words), total = most;  // As integers, so that a NaN is the largest.
    for (int j = 0; j < kRun; j += kWidth) {
      most = hn::Max(most, hn::BitCast(words, hn::Abs(hn::LoadU(d, from + j))));
    }
    runs->scale = std::bit_cast<float>(hn::ReduceMax(words, most)) / 127;
    const Vector inverse = hn::Set(d, runs->scale > 0x1p-120f ? 1 / runs->scale : 0);
    for (int j = 0; j < kRun; j += kWidth) {
      const Words rounded = hn::NearestInt(hn::LoadU(d, from + j) * inverse);
      hn::StoreU(hn::DemoteTo(bytes, rounded), bytes, runs->values + j);
      total += rounded;
    }
    runs->start = -zero * static_cast<uint32_t>(hn::ReduceSum(words, total));
  }
}

void restore_panel(const Weight& weight, int64_t panel, int64_t first_run, int64_t runs, float* out,
                   int64_t pitch) {
  const int bits = weight.bits, parts = 32 / bits;
  const Words mask = hn::Set(words, (1 << bits) - 1);
  for (int64_t run = first_run; run < first_run + runs; ++run, out += kRun * pitch) {
    for (int j = 0; j < kPanel; j += kWidth) {
      const int64_t place = weight.place_of(panel, run) + j;
      const Vector scales = scales_at(weight, place);
      const Vector zeros =
          weight.zeros ? hn::LoadU(d, weight.zeros + place) : hn::Set(d, weight.middle());
      const uint8_t* lines = weight.codes_of(panel, run) + j * 4;
      float* to = out + j;
#pragma GCC unroll 1
      for (int line = 0; line < bits; ++line, lines += kLine) {
        const Words packed = hn::BitCast(words, hn::LoadU(codes, lines));
#pragma GCC unroll 1
        for (int half = 0; half < parts / 4; ++half) {
          Words rest = hn::ShiftRightSame(packed, 4 * half);
#pragma GCC unroll 4
          for (int byte = 0; byte < 4; ++byte, to += pitch, rest = hn::ShiftRight<8>(rest)) {
            hn::StoreU((hn::ConvertTo(d, rest & mask) - zeros) * scales, d, to);
          }
        }
      }
    }
  }
}

}  // namespace fatwood::kernels::quantized::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace fatwood::kernels::quantized {

void round_row(const float* row, int64_t columns, int32_t zero, Run* runs) {
  FATWOOD_FOR_ISA(round_row)(row, columns, zero, runs);
}

void store_tile(const Dots& dots, int64_t row, int64_t rows, const float* tile) {
  FATWOOD_FOR_ISA(store_tile)(dots, row, rows, tile);
}

#if !HWY_ARCH_ARM_A64
void multiply_panel(const Dots& dots) {
#ifdef __x86_64__
  if (ops::isa() == ops::Isa::kAvx512 && !__builtin_cpu_supports("avx512vnni")) {
    return N_AVX2::multiply_panel(dots);
  }
#endif
  FATWOOD_FOR_ISA(multiply_panel)(dots);
}
#endif

void restore_panel(const Weight& weight, int64_t panel, int64_t first_run, int64_t runs, float* out,
                   int64_t pitch) {
  FATWOOD_FOR_ISA(restore_panel)(weight, panel, first_run, runs, out, pitch);
}

}  // namespace fatwood::kernels::quantized
#endif
