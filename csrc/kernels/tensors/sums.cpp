// Sums, means and products, over dimensions and along one.
#include <bit>
#include <utility>

#include "csrc/base/copy.h"
#include "csrc/kernels/registry.h"
#include "csrc/kernels/rows.h"
#include "csrc/kernels/tensors/layouts.h"
#include "csrc/kernels/tensors/promotion.h"
#include "csrc/kernels/tensors/reduction.h"
#include "csrc/kernels/tensors/views.h"

namespace fatwood::kernels {
namespace {

// A longer row is summed in pieces of this length, which threads can share.
constexpr int64_t kLongestRow = 1 << 18;

// Dense floats as [repeats, outer, length, inner], of which the first and the third are summed.
// Either `repeats` or `inner` is 1.
struct Blocks {
  int64_t repeats = 1, outer = 1, length = 1, inner = 1;
};

// False if the input's memory is not such blocks, with the kept dimensions in their order.
bool find_blocks(const Tensor& input, const Reduction& reduction, Blocks& blocks) {
  int64_t* const parts[] = {&blocks.inner, &blocks.length, &blocks.outer, &blocks.repeats};
  int64_t part = 0, last_kept = input.dim();
  for (const int64_t dim : memory_order(input)) {
    part += reduction.reduces(dim) != part % 2;
    if (part > 3 || (!reduction.reduces(dim) && std::exchange(last_kept, dim) < dim)) {
      return false;
    }
    *parts[part] *= input.sizes()[dim];
  }
  return is_dense(input) && (blocks.repeats == 1 || blocks.inner == 1);
}

void sum_rows(const float* x, Blocks blocks, double scale, float* out) {
  const int64_t length = blocks.length, pieces = (length - 1) / kLongestRow + 1;
  std::vector<double> partial_sums;
  if (blocks.repeats * pieces > 1) {
    partial_sums.resize(blocks.repeats * blocks.outer * pieces);
  }
  double* const partial = partial_sums.empty() ? nullptr : partial_sums.data();
  for_rows(blocks.repeats * blocks.outer * pieces, length / pieces / 2,
           [=](int64_t item) FATWOOD_LAMBDA {
             const int64_t row = pieces == 1 ? item : item / pieces;
             const int64_t first = (item - row * pieces) * kLongestRow;
             const float* const terms = x + row * length + first;
             const double sum = sum_of(std::min(kLongestRow, length - first),
                                       [=](int64_t i) FATWOOD_LAMBDA { return terms[i]; });
             partial ? partial[item] = sum : out[item] = static_cast<float>(sum * scale);
           });
  for (int64_t row = 0; partial && row < blocks.outer; ++row) {
    double total = 0;
    for (int64_t repeat = 0; repeat < blocks.repeats; ++repeat) {
      for (int64_t piece = 0; piece < pieces; ++piece) {
        total += partial[(repeat * blocks.outer + row) * pieces + piece];
      }
    }
    out[row] = static_cast<float>(total * scale);
  }
}

template <typename T>
void sum_down(const T* x, Blocks blocks, double scale, float* out) {
  const int64_t length = blocks.length, inner = blocks.inner;
  // Threads that took parts of one cache line would each fetch it.
  constexpr int64_t kLine = 64 / sizeof(T);
  const int64_t count = blocks.outer * inner;
  for_ranges((count - 1) / kLine + 1, length * kLine / 2,
             [=](int64_t begin, int64_t end) FATWOOD_LAMBDA {
               begin *= kLine, end = std::min(end * kLine, count);
               for (int64_t block = begin / inner; block * inner < end; ++block) {
                 const int64_t first = block * inner;
                 sum_columns(length, std::max<int64_t>(begin - first, 0),
                             std::min(end - first, inner), scale, out + first,
                             [=](int64_t row, int64_t j) FATWOOD_LAMBDA {
                               return float{x[first * length + row * inner + j]};
                             });
               }
             },
             std::min(inner, kFewestColumns) / kLine);
}

// The input is float32 or bfloat16.
void sum_floats(Tensor input, const Reduction& reduction, double scale, float* out) {
  Blocks blocks;
  if (!find_blocks(input, reduction, blocks)) {
    input = contiguous(input);
    if (!find_blocks(input, reduction, blocks = {})) {
      input = reduction.rows_of(input, Type::kFloat32);
      blocks = {.outer = reduction.count, .length = reduction.length};
    }
  }
  if (input.type() == Type::kFloat32) {
    (blocks.inner == 1 ? sum_rows : sum_down<float>)(input.data<float>(), blocks, scale, out);
  } else if (ops::is_wanted("bfloat16") && blocks.inner > 1) {
    sum_down(input.data<BFloat16>(), blocks, scale, out);
  } else {
    const Tensor floats =
        contiguous(input.view({input.numel()}, {1}, input.offset()), Type::kFloat32);
    sum_rows(floats.data<float>(), blocks, scale, out);
  }
}

// Torch is as quick at all but dense floats, summed over neighbouring dimensions.
bool is_quick(const Call& call, const Reduction& reduction) {
  const uint64_t run = reduction.mask >> std::countr_zero(reduction.mask);
  const bool has_floats = tensor_of(call[0]) || tensor_of(call[0], Type::kBFloat16);
  return has_floats && is_dense(call[0].tensor()) && call[0].tensor().dim() > 0 &&
         call.arguments().back().is_none() && (run & (run + 1)) == 0 &&
         reduction.length <= kLongestRow;
}

enum class Fold { kSum, kMean, kProduct };

// In halves, so that the error of a long sum grows only with the logarithm of its length.
template <typename T>
T folded(const T* terms, int64_t count, bool multiplies) {
  if (count > 128) {
    const T halves[] = {folded(terms, count / 2, multiplies),
                        folded(terms + count / 2, count - count / 2, multiplies)};
    return folded(halves, 2, multiplies);
  }
  T total = multiplies;
#pragma GCC unroll 1
  for (int64_t i = 0; i < count; ++i) {
    total = multiplies ? total * terms[i] : total + terms[i];
  }
  return total;
}

// The last argument is the result's type, to which the input is converted first.
Tensor converted_input(const Call& call, bool widens_integers) {
  const Tensor& input = call[0].tensor();
  const Type usual = widens_integers && !kFloats.has(input.type()) ? Type::kInt64 : input.type();
  const Type type = type_or(call.arguments().back(), usual);
  return type == input.type() ? input : contiguous(input, type);
}

// Integers are unsigned here, so that they wrap around.
template <typename Visit>
void with_accumulator(Type type, Visit visit) {
  kFloats.has(type) ? visit(double(), Type::kFloat64) : visit(uint64_t(), Type::kInt64);
}

bool reduce(Call& call, Fold fold) {
  const Reduction reduction(call);
  if (call.may_decline() && !is_quick(call, reduction)) {
    return false;
  }
  const Tensor input = converted_input(call, fold != Fold::kMean);
  const Type type = input.type();
  FATWOOD_CHECK_TYPE(fold != Fold::kMean || kFloats.has(type), "A mean cannot have the type ", type,
                     ". Convert its input to a floating-point type.");
  const int64_t divisor = fold == Fold::kMean ? reduction.length : 1;
  if (fold != Fold::kProduct && input.numel() > 0 && type == Type::kFloat32) {
    sum_floats(input, reduction, 1.0 / divisor, call.floats(0, reduction.sizes));
    return true;
  }
  if (fold != Fold::kProduct && input.numel() > 0 && type == Type::kBFloat16) {
    const Tensor totals = empty(reduction.sizes);
    sum_floats(input, reduction, 1.0 / divisor, totals.mutable_data<float>());
    copy(call.make(0, reduction.sizes, type), totals);
    return true;
  }
  with_accumulator(type, [&]<typename T>(T, Type wide) {
    const Tensor totals = empty({reduction.count}, wide);
    T* const out = totals.mutable_data<T>();
    reduction.for_each_row<T>(reduction.rows_of(input, wide), [&](int64_t row, const T* terms) {
      out[row] = folded(terms, reduction.length, fold == Fold::kProduct) / divisor;
    });
    reduction.give(call, 0, totals, type);
  });
  return true;
}

bool sum(Call& call) { return reduce(call, Fold::kSum); }
bool mean(Call& call) { return reduce(call, Fold::kMean); }
bool prod(Call& call) { return reduce(call, Fold::kProduct); }

void accumulate(const Tensor& result, const Tensor& input, int64_t dim, bool multiplies) {
  with_accumulator(input.type(), [&]<typename T>(T, Type wide) {
    const Tensor rows = clone(with_last(input, dim), wide, kCpu);
    const int64_t length = rows.size(-1);
    T* const first = rows.mutable_data<T>();
    parallel_for(
        0, length ? rows.numel() / length : 0, grain(length), [=](int64_t begin, int64_t end) {
          for (T* row = first + begin * length; row < first + end * length; row += length) {
#pragma GCC unroll 1
            for (int64_t i = 1; i < length; ++i) {
              row[i] = multiplies ? row[i - 1] * row[i] : row[i - 1] + row[i];
            }
          }
        });
    copy(with_last(result, dim), rows);
  });
}

template <bool kMultiplies, bool kInPlace>
bool cumulative(Call& call) {
  const Tensor input = converted_input(call, !kInPlace);
  FATWOOD_CHECK_TYPE(!kInPlace || input.type() == call[0].tensor().type(),
                     "An op in place cannot change a tensor's type.");
  accumulate(kInPlace ? writable(call[0].tensor()) : call.make(0, input.sizes(), input.type()),
             input, call[1].integer(), kMultiplies);
  return true;
}

const Registration rows{
    {"aten::sum", 2, kComputed, refusing<sum>, Rank::kFirst},
    {"aten::sum.dim_IntList", 4, kComputed, refusing<sum>, Rank::kFirst},
    {"aten::mean", 2, kComputed, refusing<mean>, Rank::kFirst},
    {"aten::mean.dim", 4, kComputed, refusing<mean>, Rank::kFirst},
    {"aten::prod", 2, kComputed, prod},
    {"aten::prod.dim_int", 4, kComputed, prod},
    {"aten::cumsum", 3, kComputed, cumulative<false, false>},
    {"aten::cumsum_", 3, kComputed, cumulative<false, true>},
    {"aten::cumprod", 3, kComputed, cumulative<true, false>},
    {"aten::cumprod_", 3, kComputed, cumulative<true, true>},
};

}  // namespace
}  // namespace fatwood::kernels
