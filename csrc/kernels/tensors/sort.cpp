// Sorting, which is always stable, and the largest or smallest few. A NaN is larger than all.
#include <bit>

#include "csrc/base/copy.h"
#include "csrc/base/threads.h"
#include "csrc/kernels/registry.h"
#include "csrc/kernels/tensors/layouts.h"
#include "csrc/kernels/tensors/places.h"
#include "csrc/kernels/tensors/views.h"

namespace fatwood::kernels {
namespace {

// The order of these integers is that of the doubles that have those bits.
int64_t key_of_real(int64_t bits) {
  const int64_t size = bits & INT64_MAX;
  return size > std::bit_cast<int64_t>(__builtin_inf()) ? INT64_MAX : bits < 0 ? -size : size;
}

// Gives the first `count` along that dimension, and their indices.
void give_first(Call& call, int64_t dim, int64_t count, bool descends, bool keeps_layout) {
  const Tensor& input = call[0].tensor();
  const bool is_real = kFloats.has(input.type());
  const Tensor rows = contiguous(with_last(input, dim), is_real ? Type::kFloat64 : Type::kInt64);
  const int64_t length = rows.size(-1);
  FATWOOD_CHECK(0 <= count && count <= length && (input.dim() > 0 || count == 1),
                "A dimension of size ", length, " has no ", count, " elements to pick.");
  Sizes sizes(input.sizes()), row_sizes(rows.sizes());
  row_sizes.back() = count;
  if (input.dim() > 0) {
    sizes[dimension_of(dim, input.dim())] = count;
  }
  const Tensor order = empty(row_sizes, Type::kInt64);
  int64_t* const out = order.mutable_data<int64_t>();
  const int64_t* const words = rows.data<int64_t>();
  parallel_for(
      0, count ? order.numel() / count : 0, grain(length) / 16 + 1,
      [=](int64_t begin, int64_t end) {
        std::vector<__int128> entries(length);  // A key above its index, which breaks ties.
        for (int64_t row = begin; row < end; ++row) {
          for (int64_t i = 0; i < length; ++i) {
            const int64_t word = words[row * length + i], key = is_real ? key_of_real(word) : word;
            entries[i] = __int128{descends ? ~key : key} << 64 | i;
          }
          count < length / 4
              ? std::partial_sort(entries.begin(), entries.begin() + count, entries.end())
              : std::sort(entries.begin(), entries.end());
          std::copy_n(entries.begin(), count, out + row * count);
        }
      });
  const Sizes strides = keeps_layout ? strides_like(input) : Sizes();
  const Tensor& indices = call.make(1, sizes, Type::kInt64, strides);
  copy(with_last(indices, dim), order);
  take(call.make(0, sizes, input.type(), strides), places_along(input, dim, indices));
}

// Both overloads end with (dim, descending).
bool sort(Call& call) {
  const int64_t dim = call[call.size() - 2].integer();
  give_first(call, dim, with_last(call[0].tensor(), dim).size(-1),
             call.arguments().back().boolean(), true);
  return true;
}

bool topk(Call& call) {
  give_first(call, call[2].integer(), call[1].integer(), call[3].boolean(), false);
  return true;
}

const Registration rows{
    {"aten::sort", 3, kComputed, sort},
    {"aten::sort.stable", 4, kComputed, sort},
    {"aten::topk", 5, kFloats | kIntegers, topk},
};

}  // namespace
}  // namespace fatwood::kernels
