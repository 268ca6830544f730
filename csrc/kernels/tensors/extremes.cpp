// The largest and smallest elements and their indices, and whether any or all are true.
#include <cstring>

#include "csrc/base/copy.h"
#include "csrc/kernels/registry.h"
#include "csrc/kernels/rows.h"
#include "csrc/kernels/tensors/promotion.h"
#include "csrc/kernels/tensors/reduction.h"

namespace fatwood::kernels {
namespace {

// The index of the first NaN, or else of the first extreme.
template <typename T>
int64_t find_extreme(const T* row, int64_t length, bool is_largest) {
  int64_t found = 0;
  T best = row[0];
#pragma GCC unroll 1
  for (int64_t i = 1; i < length && best == best; ++i) {
    if (!(is_largest ? row[i] <= best : row[i] >= best)) {
      best = row[found = i];
    }
  }
  return found;
}

// The same, block by block, with integers that are in the floats' order and so can be vectorised.
// Only the block that holds the answer is searched, and only if `found` is not null.
struct FloatSearch {
  template <int>
  FATWOOD_INLINE static void run(const float* row, int64_t length, bool is_largest, float* value,
                                 int64_t* found) {
    constexpr int64_t kBlock = 128;
    const uint32_t flip = is_largest ? 0 : 0x80000000;
    const auto key = [=](int64_t i) FATWOOD_LAMBDA {
      const int32_t bits = ops::bits_of(row[i]) ^ flip, size = bits & INT32_MAX;
      return size > 0x7f800000 ? INT32_MAX : bits < 0 ? -size : size;
    };
    int32_t best = INT32_MIN;
    int64_t place = 0;
    for (int64_t first = 0, block = found ? kBlock : length; first < length; first += block) {
      const int64_t end = std::min(first + block, length);
      int32_t top = INT32_MIN;
      for (int64_t i = first; i < end; ++i) {
        top = std::max(top, key(i));
      }
      if (top > best) {
        best = top, place = first;
      }
    }
    if (!found && best != 0) {  // The key of a zero has lost its sign.
      *value = ops::float_of((best < 0 ? -best | 0x80000000 : best) ^ flip);
      return;
    }
    while (place + 1 < length && key(place) != best) {
      ++place;
    }
    *value = row[place];
    if (found) {
      *found = place;
    }
  }
};

enum Results : uint8_t { kValues = 1, kIndices = 2 };

void give_extremes(Call& call, bool is_largest, int results) {
  const Tensor& input = call[0].tensor();
  const Reduction reduction(call);
  FATWOOD_CHECK_INDEX(reduction.length > 0, "No elements have no extreme, and the shape is ",
                      input.sizes(), ".");
  const Tensor rows = reduction.rows_of(input, wide_type(input.type()));
  const Tensor values = empty({reduction.count}, rows.type());
  const Tensor indices = empty({reduction.count}, Type::kInt64);
  int64_t* const found = indices.mutable_data<int64_t>();
  with_wide_type(input.type(), [&]<typename T>(T) {
    T* const best = values.mutable_data<T>();
    reduction.for_each_row<T>(rows, [&](int64_t row, const T* elements) {
      if constexpr (std::is_same_v<T, float>) {
        ops::vectorised<FloatSearch>(elements, reduction.length, is_largest, best + row,
                                     results & kIndices ? found + row : nullptr);
      } else {
        found[row] = find_extreme(elements, reduction.length, is_largest);
        best[row] = elements[found[row]];
      }
    });
  });
  if (results & kValues) {
    reduction.give(call, 0, values, input.type());
  }
  if (results & kIndices) {
    reduction.give(call, results & kValues, indices, Type::kInt64);
  }
}

template <bool kIsLargest, int kResults>
bool extreme(Call& call) {
  give_extremes(call, kIsLargest, kResults);
  return true;
}

// Unlike the other reductions, these take an empty list for no dimensions.
void give_truths(Call& call, bool needs_all) {
  const Tensor& input = call[0].tensor();
  const Type type = input.type() == Type::kUInt8 ? Type::kUInt8 : Type::kBool;
  if (call.size() > 1 && call[1].is_list() && call[1].items().empty()) {
    return copy(call.make(0, input.sizes(), type), contiguous(input, Type::kBool));
  }
  const Reduction reduction(call);
  const Tensor truths = empty({reduction.count}, Type::kBool);
  bool* const out = truths.mutable_data<bool>();
  reduction.for_each_row<char>(
      reduction.rows_of(input, Type::kBool), [&](int64_t row, const char* flags) {
        out[row] =
            (reduction.length > 0 && std::memchr(flags, !needs_all, reduction.length)) != needs_all;
      });
  reduction.give(call, 0, truths, type);
}

template <bool kNeedsAll>
bool truth(Call& call) {
  give_truths(call, kNeedsAll);
  return true;
}

const Registration rows{
    {"aten::max", 1, kComputed, extreme<true, kValues>},
    {"aten::min", 1, kComputed, extreme<false, kValues>},
    {"aten::amax", 3, kComputed, extreme<true, kValues>},
    {"aten::amin", 3, kComputed, extreme<false, kValues>},
    {"aten::max.dim", 3, kComputed, extreme<true, kValues | kIndices>},
    {"aten::min.dim", 3, kComputed, extreme<false, kValues | kIndices>},
    {"aten::argmax", 3, kFloats | kIntegers, extreme<true, kIndices>},
    {"aten::argmin", 3, kFloats | kIntegers, extreme<false, kIndices>},
    {"aten::any", 1, kComputed, truth<false>},
    {"aten::any.dim", 3, kComputed, truth<false>},
    {"aten::any.dims", 3, kComputed, truth<false>},
    {"aten::all", 1, kComputed, truth<true>},
    {"aten::all.dim", 3, kComputed, truth<true>},
    {"aten::all.dims", 3, kComputed, truth<true>},
};

}  // namespace
}  // namespace fatwood::kernels
