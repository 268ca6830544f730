#include "csrc/kernels/products/bfloat16/pairs.h"

#include "ops/isa.h"

#if defined(__x86_64__) && !defined(FATWOOD_WITHOUT_AVX512)

#include <cpuid.h>
#include <immintrin.h>

#include <algorithm>
#include <cstring>

#include "csrc/kernels/products/blocks.h"

#define FATWOOD_PAIRS [[gnu::target("avx512f,avx512vl,avx512bw,avx512dq,avx512bf16")]]

namespace fatwood::kernels {

bool multiplies_bfloat16() {
  static const bool can = [] {
    unsigned features = 0, unused;
    __get_cpuid_count(7, 1, &features, &unused, &unused, &unused);
    return ops::isa() == ops::Isa::kAvx512 && (features >> 5 & 1);
  }();
  return ops::is_wanted("bfloat16") && can;
}

namespace pairs {
namespace {

using Narrow = MatrixOf<BFloat16>;
constexpr int64_t kLanes = 16;

FATWOOD_INLINE uint32_t first_of_32(int64_t count) {
  return (uint64_t{1} << std::clamp<int64_t>(count, 0, 32)) - 1;
}

// Where pairs go: into groups of `kWidth` columns, each `height` rows high.
template <int64_t kWidth>
struct Packed {
  float* at(int64_t pair, int64_t column) const {
    return data + (column / kWidth * height + pair) * kWidth + column % kWidth;
  }

  FATWOOD_PAIRS FATWOOD_INLINE void store(int64_t pair, int64_t column, __m512i words) const {
    if constexpr (kWidth >= kLanes) {
      _mm512_storeu_si512(at(pair, column), words);
    } else {
      _mm256_storeu_epi32(at(pair, column), _mm512_castsi512_si256(words));
      _mm256_storeu_epi32(at(pair, column + kWidth), _mm512_extracti64x4_epi64(words, 1));
    }
  }

  float* data;
  int64_t height;
};

// For rows that are contiguous.
template <int64_t kWidth>
FATWOOD_PAIRS void interleave(Narrow b, int64_t depth, int64_t columns, Packed<kWidth> to) {
  constexpr int64_t kAhead = 16;  // No prefetcher of the processor's follows such short runs.
  const __m512i lanes = _mm512_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15);
  const __m512i low = _mm512_add_epi32(_mm512_mullo_epi32(lanes, _mm512_set1_epi32(0x10001)),
                                       _mm512_set1_epi32(32 << 16));
  const __m512i high = _mm512_add_epi16(low, _mm512_set1_epi16(kLanes));
  for (int64_t k = 0; k < depth; k += 2) {
    const BFloat16* const even = b.data + k * b.row_stride;
    const BFloat16* const odd = k + 1 < depth ? even + b.row_stride : even;
    for (int64_t j = 0; j < columns; j += kPanel) {
      const uint32_t live = first_of_32(columns - j);
      __builtin_prefetch(even + kAhead * b.row_stride + j);
      __builtin_prefetch(odd + kAhead * b.row_stride + j);
      const __m512i first = _mm512_maskz_loadu_epi16(live, even + j);
      const __m512i second = _mm512_maskz_loadu_epi16(k + 1 < depth ? live : 0, odd + j);
      to.store(k / 2, j, _mm512_permutex2var_epi16(first, low, second));
      to.store(k / 2, j + kLanes, _mm512_permutex2var_epi16(first, high, second));
    }
  }
}

// Four rounds of the perfect shuffle transpose 16 registers.
FATWOOD_PAIRS FATWOOD_INLINE void transpose(__m512i* rows) {
  const __m512i low = _mm512_setr_epi32(0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23);
  const __m512i high = _mm512_add_epi32(low, _mm512_set1_epi32(kLanes / 2));
#pragma GCC unroll 4
  for (int round = 0; round < 4; ++round) {
    __m512i next[kLanes];
#pragma GCC unroll 8
    for (int i = 0; i < kLanes / 2; ++i) {
      next[2 * i] = _mm512_permutex2var_epi32(rows[i], low, rows[i + kLanes / 2]);
      next[2 * i + 1] = _mm512_permutex2var_epi32(rows[i], high, rows[i + kLanes / 2]);
    }
#pragma GCC unroll 16
    for (int i = 0; i < kLanes; ++i) {
      rows[i] = next[i];
    }
  }
}

// For columns that are contiguous, and so are made of pairs already.
FATWOOD_PAIRS void turn(Narrow b, int64_t depth, int64_t columns, Packed<kPanel> to) {
  for (int64_t j = 0; j < round_up(columns, kPanel); j += kLanes) {
    for (int64_t k = 0; k < depth; k += 2 * kLanes) {
      const uint32_t live = first_of_32(depth - k);
      __m512i rows[kLanes];
#pragma GCC unroll 16
      for (int i = 0; i < kLanes; ++i) {
        const BFloat16* const from = b.from(k, std::min(j + i, columns - 1)).data;
        __builtin_prefetch(from + kLanes * b.column_stride, 0, 2);
        rows[i] = _mm512_maskz_loadu_epi16(j + i < columns ? live : 0, from);
      }
      transpose(rows);
#pragma GCC unroll 16
      for (int i = 0; i < kLanes; ++i) {
        k + 2 * i < depth ? to.store(k / 2 + i, j, rows[i]) : void();
      }
    }
  }
}

template <int64_t kWidth>
void pack(Narrow b, int64_t depth, int64_t columns, float* data) {
  const Packed<kWidth> to{data, pieces_of(depth, 2)};
  if (b.column_stride == 1) {
    return interleave(b, depth, columns, to);
  }
  std::fill_n(data, to.height * round_up(columns, kWidth), 0.0f);
  for (int64_t k = 0; k < depth; ++k) {
    for (int64_t j = 0; j < columns; ++j) {
      std::memcpy(reinterpret_cast<BFloat16*>(to.at(k / 2, j)) + k % 2, b.from(k, j).data, 2);
    }
  }
}

// Up to kStrip rows. The pointers of those that are missing repeat the last.
struct Strip {
  const char* rows[kStrip];
  int64_t step;  // From one pair to the next, in bytes.
  int64_t first, count;
};

// Adds the products of a row of the panel with the first `kBytes` of a pair from each row.
template <int kVectors, int kBytes>
FATWOOD_PAIRS FATWOOD_INLINE void add_pairs(const char* const* rows, int64_t at, const float* panel,
                                            __m512 (*sums)[2]) {
#pragma GCC unroll 8
  for (int i = 0; i < kStrip; ++i) {
    int32_t pair = 0;
    std::memcpy(&pair, rows[i] + at, kBytes);
    const auto factor = reinterpret_cast<__m512bh>(_mm512_set1_epi32(pair));
    for (int v = 0; v < kVectors; ++v) {
      const auto line = reinterpret_cast<__m512bh>(_mm512_loadu_si512(panel + v * kLanes));
      sums[i][v] = _mm512_dpbf16_ps(sums[i][v], factor, line);
    }
  }
}

template <int kVectors>
FATWOOD_PAIRS FATWOOD_INLINE void tile(const Block& block, const Strip& strip, const float* panel,
                                       int64_t column) {
  const int64_t size = block.rounds ? 2 : 4, pitch = block.out_stride * size;
  char* out = static_cast<char*>(block.out) + strip.first * pitch + column * size;
  Matrix start = block.start.data ? block.start.from(strip.first, column) : Matrix{};
  __m512 sums[kStrip][2];
#pragma GCC unroll 8
  for (int i = 0; i < kStrip; ++i) {
    __builtin_prefetch(out + i * pitch + (kPanel - 1) * size, 1);
    sums[i][0] = sums[i][1] = _mm512_setzero_ps();
  }
  int64_t at = 0;
#pragma GCC unroll 1
  for (int64_t left = block.k / 2; left > 0; --left, at += strip.step, panel += kPanel) {
    add_pairs<kVectors, 4>(strip.rows, at, panel, sums);
  }
  if (block.k % 2) {
    add_pairs<kVectors, 2>(strip.rows, at, panel, sums);
  }
  const uint32_t live = first_of_32(block.n - column);
#pragma GCC unroll 8
  for (int i = 0; i < kStrip; ++i, out += pitch) {
    if (i == strip.count) {
      break;
    }
    for (int v = 0; v < kVectors && start.data; ++v) {
      sums[i][v] += _mm512_maskz_loadu_ps(live >> v * kLanes, start.from(i, 0).data + v * kLanes);
    }
    if (block.rounds) {
      const __m512bh rounded = _mm512_cvtne2ps_pbh(sums[i][1], sums[i][0]);
      _mm512_mask_storeu_epi16(out, live, reinterpret_cast<__m512i>(rounded));
      continue;
    }
    for (int v = 0; v < kVectors; ++v) {
      _mm512_mask_storeu_ps(out + v * kLanes * size, live >> v * kLanes, sums[i][v]);
    }
  }
}

FATWOOD_PAIRS void cross(const Block block) {
  const int64_t panels = pieces_of(block.n, kPanel), lines = pieces_of(block.k, 32 * panels);
  for (int64_t row = 0; row < block.m; row += kStrip) {
    Strip strip{{}, block.has_strips ? 4 * kStrip : 4, row, std::min(kStrip, block.m - row)};
    for (int64_t i = 0; i < kStrip; ++i) {
      strip.rows[i] = reinterpret_cast<const char*>(
          block.has_strips ? block.a.data + row * round_up(block.k, 2) + 2 * i
                           : block.a.from(row + std::min(i, strip.count - 1), 0).data);
    }
    for (int64_t number = 0; number < panels; ++number) {
      // Each tile fetches its share of the next strip.
      for (int64_t line = 0; !block.has_strips && line < lines; ++line) {
        for (const char* own : strip.rows) {
          __builtin_prefetch(own + 2 * kStrip * block.a.row_stride + (number * lines + line) * 64);
        }
      }
      const float* const panel = block.panels + number * kPanel * block.panel_pairs;
      block.n - number* kPanel > kLanes ? tile<2>(block, strip, panel, number * kPanel)
                                        : tile<1>(block, strip, panel, number * kPanel);
    }
  }
}

FATWOOD_PAIRS void round_each(Matrix from, int64_t rows, int64_t columns, BFloat16* to,
                              int64_t pitch) {
  for (int64_t row = 0; row < rows; ++row, to += pitch, from.data += from.row_stride) {
    for (int64_t j = 0; j < columns; j += kPanel) {
      const uint32_t live = first_of_32(columns - j);
      const __m512bh rounded =
          _mm512_cvtne2ps_pbh(_mm512_maskz_loadu_ps(live >> kLanes, from.data + j + kLanes),
                              _mm512_maskz_loadu_ps(live, from.data + j));
      _mm512_mask_storeu_epi16(to + j, live, reinterpret_cast<__m512i>(rounded));
    }
  }
}

}  // namespace

void round_rows(Matrix from, int64_t rows, int64_t columns, BFloat16* to, int64_t pitch) {
  round_each(from, rows, columns, to, pitch);
}

void pack_panels(Narrow b, int64_t depth, int64_t columns, float* to) {
  b.row_stride == 1 ? turn(b, depth, columns, {to, pieces_of(depth, 2)})
                    : pack<kPanel>(b, depth, columns, to);
}

void pack_strips(Narrow a, int64_t rows, int64_t depth, float* to) {
  pack<kStrip>(a.transposed(), depth, rows, to);
}

void multiply_block(const Block& block) { cross(block); }

}  // namespace pairs
}  // namespace fatwood::kernels

#else

// Callers ask first, and then multiply in float32.
namespace fatwood::kernels {

bool multiplies_bfloat16() { return false; }

void pairs::round_rows(Matrix, int64_t, int64_t, BFloat16*, int64_t) { std::abort(); }
void pairs::pack_panels(MatrixOf<BFloat16>, int64_t, int64_t, float*) { std::abort(); }
void pairs::pack_strips(MatrixOf<BFloat16>, int64_t, int64_t, float*) { std::abort(); }
void pairs::multiply_block(const Block&) { std::abort(); }

}  // namespace fatwood::kernels

#endif
