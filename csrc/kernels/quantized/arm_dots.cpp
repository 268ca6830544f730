// multiply_panel on Arm. The later instructions are inline assembly, so all that the compiler
// itself emits runs on Armv8.0.
#ifdef __aarch64__

#include "csrc/kernels/quantized/arm_dots.h"

#include <arm_neon.h>

#include "csrc/kernels/quantized/dots.h"
#include "ops/isa.h"

#ifdef __APPLE__
#include <sys/sysctl.h>
#else
#include <sys/auxv.h>
#endif

#define FATWOOD_UNROLLED _Pragma("GCC unroll 8") for

namespace fatwood::kernels::quantized {
namespace {

enum Form { kFourBits, kEightBits, kExact };

template <Form kForm>
constexpr int kBits = kForm == kFourBits ? 4 : 8;

using Tile = float[kStrip][kPanel];

// Each lane of the sums gains the product of its four weights with that lane of the inputs.
template <ArmDots kSet, int kLane>
FATWOOD_INLINE int32x4_t add_dots(int32x4_t sums, int8x16_t weights, int8x16_t inputs) {
  if constexpr (kSet == ArmDots::kNeon) {
    const int8x16_t four =
        vreinterpretq_s8_s32(vdupq_laneq_s32(vreinterpretq_s32_s8(inputs), kLane));
    const int16x8_t low = vmull_s8(vget_low_s8(weights), vget_low_s8(four));
    return sums + vpaddq_s32(vpaddlq_s16(low), vpaddlq_s16(vmull_high_s8(weights, four)));
  } else {
    asm(".arch armv8.2-a+dotprod\n sdot %0.4s, %1.16b, %2.4b[%c3]"
        : "+w"(sums)
        : "w"(weights), "w"(inputs), "i"(kLane));
    return sums;
  }
}

// Two columns by two rows, of eight elements each. The sums of one column lie side by side.
FATWOOD_INLINE int32x4_t add_squares(int32x4_t sums, uint32x4_t codes, int64x2_t inputs) {
  asm(".arch armv8.2-a+i8mm\n usmmla %0.4s, %1.16b, %2.16b" : "+w"(sums) : "w"(codes), "w"(inputs));
  return sums;
}

// Elements 4 `step` to 4 `step` + 3 of a run, in four columns.
template <Form kForm>
FATWOOD_INLINE uint8x16_t codes_at(const uint8_t* lines, int step) {
  if constexpr (kForm == kFourBits) {
    const uint8x16_t both = vld1q_u8(lines + step / 2 * kLine);
    return step % 2 ? vshrq_n_u8(both, 4) : both & vdupq_n_u8(15);
  } else {
    return vld1q_u8(lines + step * kLine);
  }
}

FATWOOD_INLINE float32x4_t scales_at(const Weight& weight, int64_t place) {
  return weight.scales
             ? vld1q_f32(weight.scales + place)
             : vreinterpretq_f32_u32(vshll_n_u16(vld1_u16(&weight.narrow_scales[place].bits), 16));
}

// What an exact product's zeros add. `taken` has been taken from each code.
FATWOOD_INLINE int32x4_t exact_start(const Dots& dots, int64_t column, int32_t total,
                                     int32_t taken) {
  const int64_t place = dots.panel * kPanel + column;
  return vld1q_s32(dots.weight.row_totals + place) * vdupq_n_s32(-dots.input_zero) -
         (vld1q_s32(dots.weight.row_zeros + place) - vdupq_n_s32(taken)) * vdupq_n_s32(total);
}

// The passes over a panel, each for `count` of its columns, fetch the next panel between them.
template <Form kForm>
FATWOOD_INLINE void fetch_ahead(const uint8_t* lines, int64_t column, int64_t count) {
  const uint8_t* const ahead = lines - 4 * column + kAhead + column * 4 * kBits<kForm>;
  FATWOOD_UNROLLED(int64_t byte = 0; byte < count * 4 * kBits<kForm>; byte += 64) {
    __builtin_prefetch(ahead + byte);
  }
}

template <ArmDots kSet, Form kForm, int kStep, int kRows, int kVectors>
FATWOOD_INLINE void add_step(const uint8_t* lines, const Run* runs,
                             int32x4_t (&sums)[kRows][kVectors]) {
  FATWOOD_UNROLLED(int v = 0; v < kVectors; ++v) {
    // These instructions take signed weights, so 128 is taken from a code of 8 bits.
    const uint8x16_t codes = codes_at<kForm>(lines + 16 * v, kStep);
    const int8x16_t weights =
        vreinterpretq_s8_u8(kForm == kFourBits ? codes : codes ^ vdupq_n_u8(128));
    FATWOOD_UNROLLED(int i = 0; i < kRows; ++i) {
      const int8x16_t inputs = vld1q_s8(runs[i].values + kStep / 4 * 16);
      sums[i][v] = add_dots<kSet, kStep % 4>(sums[i][v], weights, inputs);
    }
  }
  if constexpr (kStep < 7) {
    add_step<kSet, kForm, kStep + 1>(lines, runs, sums);
  }
}

// `kRows` rows by 4 `kVectors` columns.
template <ArmDots kSet, Form kForm, int kRows, int kVectors>
[[gnu::noinline]] void dot_tile(const Dots& dots, int64_t row, int64_t column, Tile& tile) {
  const Weight& weight = dots.weight;
  const Run* runs = dots.runs + first_run_of(row, weight.runs());
  const uint8_t* lines = weight.codes_of(dots.panel, 0) + 4 * column;
  int64_t place = kForm == kExact ? 0 : weight.place_of(dots.panel, 0) + column;
  int32x4_t sums[kRows][kVectors];
  float32x4_t totals[kRows][kVectors] = {};
  FATWOOD_UNROLLED(int i = 0; i < kRows; ++i) {
    FATWOOD_UNROLLED(int v = 0; v < kVectors; ++v) {
      sums[i][v] =
          kForm == kExact ? exact_start(dots, column + 4 * v, runs[i].start, 128) : vdupq_n_s32(0);
    }
  }
  int64_t left_in_group = weight.group_runs;
#pragma GCC unroll 1
  for (int64_t left = weight.runs(); left > 0; --left) {
    fetch_ahead<kForm>(lines, column, 4 * kVectors);
    FATWOOD_UNROLLED(int i = 0; i < kRows * (kForm != kExact); ++i) {
      FATWOOD_UNROLLED(int v = 0; v < kVectors; ++v) {
        sums[i][v] = vdupq_n_s32(kForm == kFourBits ? runs[i].start : 0);  // 128 is its zero.
      }
    }
    add_step<kSet, kForm, 0>(lines, runs, sums);
    FATWOOD_UNROLLED(int v = 0; v < kVectors * (kForm != kExact); ++v) {
      const float32x4_t scales = scales_at(weight, place + 4 * v);
      FATWOOD_UNROLLED(int i = 0; i < kRows; ++i) {
        totals[i][v] =
            vfmaq_f32(totals[i][v], vcvtq_f32_s32(sums[i][v]), vmulq_n_f32(scales, runs[i].scale));
      }
    }
    runs += kStrip, lines += kBits<kForm> * kLine;
    if (--left_in_group == 0) {
      place += kPanel, left_in_group = weight.group_runs;
    }
  }
  FATWOOD_UNROLLED(int i = 0; i < kRows; ++i) {
    FATWOOD_UNROLLED(int v = 0; v < kVectors; ++v) {
      vst1q_f32(tile[i] + column + 4 * v,
                kForm == kExact ? vreinterpretq_f32_s32(sums[i][v]) : totals[i][v]);
    }
  }
}

// A whole strip by 8 columns. A square's lanes are (column, row): 00, 01, 10 and 11.
template <Form kForm>
[[gnu::noinline]] void square_tile(const Dots& dots, int64_t row, int64_t column, Tile& tile) {
  constexpr int kPairs = kStrip / 2, kSquares = 4;
  const Weight& weight = dots.weight;
  const Run* runs = dots.runs + first_run_of(row, weight.runs());
  const Run* const first = runs;
  const uint8_t* lines = weight.codes_of(dots.panel, 0) + 4 * column;
  int64_t place = kForm == kExact ? 0 : weight.place_of(dots.panel, 0) + column;
  int32x4_t sums[kPairs][kSquares] = {};
  float32x4_t totals[kPairs][kSquares] = {};
  int64_t left_in_group = weight.group_runs;
#pragma GCC unroll 1
  for (int64_t left = weight.runs(); left > 0; --left) {
    fetch_ahead<kForm>(lines, column, 2 * kSquares);
    FATWOOD_UNROLLED(int i = 0; i < kPairs * (kForm != kExact); ++i) {
      const int32x2_t starts = {runs[2 * i].start, runs[2 * i + 1].start};
      FATWOOD_UNROLLED(int s = 0; s < kSquares; ++s) { sums[i][s] = vcombine_s32(starts, starts); }
    }
#pragma GCC unroll 1  // More copies run out of registers.
    for (int step = 0; step < 8; step += 2) {
      const uint8_t* const line = lines + step * kBits<kForm> / 8 * kLine;
      uint32x4_t codes[kSquares];
      FATWOOD_UNROLLED(int v = 0; v < kSquares / 2; ++v) {
        const uint32x4_t early = vreinterpretq_u32_u8(codes_at<kForm>(line + 16 * v, 0));
        const uint32x4_t late = vreinterpretq_u32_u8(codes_at<kForm>(line + 16 * v, 1));
        codes[2 * v] = vzip1q_u32(early, late), codes[2 * v + 1] = vzip2q_u32(early, late);
      }
      FATWOOD_UNROLLED(int i = 0; i < kPairs; ++i) {
        const int64x2_t inputs = vreinterpretq_s64_s8(vcombine_s8(
            vld1_s8(runs[2 * i].values + 4 * step), vld1_s8(runs[2 * i + 1].values + 4 * step)));
        FATWOOD_UNROLLED(int s = 0; s < kSquares; ++s) {
          sums[i][s] = add_squares(sums[i][s], codes[s], inputs);
        }
      }
    }
    FATWOOD_UNROLLED(int s = 0; s < kSquares * (kForm != kExact); ++s) {
      const float32x4_t four = scales_at(weight, place + s / 2 * 4);
      const float32x4_t scales = s % 2 ? vzip2q_f32(four, four) : vzip1q_f32(four, four);
      FATWOOD_UNROLLED(int i = 0; i < kPairs; ++i) {
        const float32x2_t own = {runs[2 * i].scale, runs[2 * i + 1].scale};
        totals[i][s] =
            vfmaq_f32(totals[i][s], vcvtq_f32_s32(sums[i][s]), scales * vcombine_f32(own, own));
      }
    }
    runs += kStrip, lines += kBits<kForm> * kLine;
    if (--left_in_group == 0) {
      place += kPanel, left_in_group = weight.group_runs;
    }
  }
  FATWOOD_UNROLLED(int i = 0; i < kStrip; ++i) {
    FATWOOD_UNROLLED(int s = 0; s < kSquares; s += 2) {
      const auto bits = [&](int square) {
        return kForm == kExact ? sums[i / 2][square] : vreinterpretq_s32_f32(totals[i / 2][square]);
      };
      int32x4_t results =
          i % 2 ? vuzp2q_s32(bits(s), bits(s + 1)) : vuzp1q_s32(bits(s), bits(s + 1));
      if constexpr (kForm == kExact) {
        results += exact_start(dots, column + 2 * s, first[i].start, 0);
      }
      vst1q_f32(tile[i] + column + 2 * s, vreinterpretq_f32_s32(results));
    }
  }
}

template <ArmDots kSet, Form kForm>
void multiply_strips(const Dots& dots, bool has_squares) {
  alignas(16) Tile tile;
  // No tile crosses from one strip into the next.
  for (int64_t row = 0, rows; row < dots.rows; row += rows) {
    const int64_t left = dots.rows - row;
    rows = has_squares && left >= kStrip ? kStrip : left >= 3 && row % 3 == 0 ? 3 : 1;
    const int64_t step = rows == kStrip ? 8 : rows == 3 ? 8 : kPanel;
    for (int64_t column = 0; column < kPanel; column += step) {
      rows == kStrip ? square_tile<kForm>(dots, row, column, tile)
      : rows == 3    ? dot_tile<kSet, kForm, 3, 2>(dots, row, column, tile)
                     : dot_tile<kSet, kForm, 1, 8>(dots, row, column, tile);
    }
    store_tile(dots, row, rows, tile[0]);
  }
}

template <Form kForm>
void multiply_as(const Dots& dots) {
  const ArmDots set = arm_dots();
  set == ArmDots::kNeon ? multiply_strips<ArmDots::kNeon, kForm>(dots, false)
                        : multiply_strips<ArmDots::kDotProduct, kForm>(dots, set == ArmDots::kI8mm);
}

ArmDots best_of_processor() {
#ifdef __APPLE__
  const auto has = [](const char* name) {
    int answer = 0;
    size_t size = sizeof answer;
    return sysctlbyname(name, &answer, &size, nullptr, 0) == 0 && answer;
  };
  const bool has_dots = has("hw.optional.arm.FEAT_DotProd");
  const bool has_i8mm = has("hw.optional.arm.FEAT_I8MM");
#else
  // HWCAP_ASIMDDP and HWCAP2_I8MM, the second of which older headers lack.
  const bool has_dots = getauxval(AT_HWCAP) >> 20 & 1, has_i8mm = getauxval(AT_HWCAP2) >> 13 & 1;
#endif
  return !has_dots ? ArmDots::kNeon : has_i8mm ? ArmDots::kI8mm : ArmDots::kDotProduct;
}

}  // namespace

ArmDots arm_dots() {
  static const ArmDots chosen =
      ops::isa_limit() == "default" ? ArmDots::kNeon : best_of_processor();
  return chosen;
}

void multiply_panel(const Dots& dots) {
  dots.weight.row_zeros   ? multiply_as<kExact>(dots)
  : dots.weight.bits == 4 ? multiply_as<kFourBits>(dots)
                          : multiply_as<kEightBits>(dots);
}

}  // namespace fatwood::kernels::quantized

#endif
