#include "csrc/kernels/products/attention/arguments.h"

#include <cmath>

#include "csrc/kernels/products/bfloat16/gemm.h"
#include "csrc/kernels/products/float_result.h"
#include "csrc/kernels/rows.h"

namespace fatwood::kernels {
namespace {

constexpr int64_t kMostElements = int64_t{1} << 36;  // An expanded tensor could overflow a size.
constexpr int64_t kFewestSkipped = 16;

// One past the last key that is not hidden by an infinity. A NaN hides none, since it spreads.
FATWOOD_INLINE int32_t reach_of(const float* mask, int32_t columns) {
  if (mask[columns - 1] != -INFINITY) {
    return columns;
  }
  int32_t reach = 1;
  for (int32_t j = 0; j < columns; ++j) {
    reach = std::max(reach, mask[j] == -INFINITY ? 0 : mask[j] < 0x1p100f ? j + 1 : columns);
  }
  return reach;
}

}  // namespace

bool Attention::read(const Call& call, size_t first, size_t settings) {
  q = call[first].tensor(), k = call[first + 1].tensor(), v = call[first + 2].tensor();
  type = q.type();
  if (q.dim() != 4 || k.dim() != 4 || k.sizes() != v.sizes() || k.size(0) != q.size(0) ||
      k.size(3) != q.size(3) || k.type() != type || v.type() != type ||
      (k.size(1) ? q.size(1) % k.size(1) : q.size(1))) {
    return call.refuse("Queries of ", describe(q), " cannot attend to keys of ", describe(k),
                       " and values of ", describe(v), ".");
  }
  if (std::max(q.numel(), k.numel()) > kMostElements) {
    return call.refuse("Queries of ", describe(q), " or keys of ", describe(k), " are too large.");
  }
  if (!read_dropout(call, settings)) {
    return false;
  }
  heads = q.size(0) * q.size(1), rows = q.size(2), columns = k.size(2), width = q.size(3);
  group = k.size(1) ? q.size(1) / k.size(1) : 1;
  is_causal_ = call[settings + 1].boolean();
  scale_ = call[settings + 3].is_none() ? 1 / std::sqrt(width) : call[settings + 3].real();
  const Tensor* const given = call[settings + 2].optional_tensor();
  const int64_t scores[] = {q.size(0), q.size(1), rows, columns};
  if (given && !expands_to(given->sizes(), scores)) {
    return call.refuse("A mask of ", describe(*given), " does not fit scores of shape ",
                       Ints(scores), ".");
  }
  if (call.may_decline() && !seed && (is_empty() || !beats_torch())) {
    return false;
  }
  working = type == Type::kBFloat16 && multiplies_bfloat16() ? type : Type::kFloat32;
  q = operand(q), k = operand(k), v = operand(v);
  if (given && !is_empty()) {
    read_mask(*given, scores);
  }
  return true;
}

Tensor Attention::operand(const Tensor& tensor) const {
  return tensor.type() == working ? tensor : contiguous(tensor, working);
}

bool Attention::read_dropout(const Call& call, size_t settings) {
  kept_ = 1 - call[settings].real();
  if (call.size() == settings + 4) {
    return kept_ == 1 || call.refuse("This attention has no dropout.");
  }
  seed = &call[settings + 4].tensor();
  if (!kNarrowFloats.has(type) || !(0 < kept_ && kept_ <= 1) || seed->type() != Type::kInt64 ||
      (seed->dim() > 0 && seed->sizes() != Ints(q.sizes().first(2)))) {
    return call.refuse("Queries of ", describe(q), " cannot have a dropout of ", 1 - kept_,
                       " from a seed of ", describe(*seed), ".");
  }
  return true;
}

void Attention::read_mask(const Tensor& given, Ints sizes) {
  const Tensor floats = as_floats(given);
  Sizes strides(4), own(4);
  for (int64_t back = 1; back <= 4; ++back) {
    const bool is_own = back <= floats.dim() && floats.size(-back) > 1;
    strides[4 - back] = is_own ? floats.stride(-back) : 0;
    own[4 - back] = back > 1 && strides[4 - back] ? sizes[4 - back] : 1;
  }
  mask_ = floats.view(sizes, strides, floats.offset());
  if (strides[3] != 1 || rows < kFewestSkipped || columns <= kFewestSkipped ||
      columns > INT32_MAX || !(std::abs(scale_) < 0x1p20f)) {
    return;
  }
  const Tensor found = empty(own, Type::kInt32), lines = mask_.view(own, strides, mask_.offset());
  int32_t* const reaches = found.mutable_data<int32_t>();
  const int64_t height = own[2], length = columns;
  for_rows(found.numel(), length, [=, lines = &lines](int64_t line) FATWOOD_LAMBDA {
    reaches[line] = reach_of(head_of(*lines, line / height).from(line % height, 0).data, length);
  });
  if (*std::min_element(reaches, reaches + found.numel()) <= columns - kFewestSkipped) {
    for (int64_t dim = 0; dim < 4; ++dim) {
      strides[dim] = own[dim] > 1 ? found.stride(dim) : 0;
    }
    reaches_ = found.view(sizes, strides, found.offset());
  }
}

bool Attention::may_skip(std::initializer_list<const Tensor*> tensors, int64_t head) const {
  return reaches_.defined() && std::ranges::all_of(tensors, [&](const Tensor* tensor) {
           const auto check = [&]<typename T>(T) {
             const MatrixOf<T> matrix = head_of<T>(*tensor, head);
             return matrix.column_stride == 1 &&
                    is_moderate(matrix.data, tensor->size(2), width, matrix.row_stride);
           };
           return working == Type::kFloat32 ? check(float()) : check(BFloat16());
         });
}

// One seed is the key of a mask of [batch, heads, rows, columns]. With one for each head, each has
// a mask of its own, which stays the same wherever a sharded plan puts that head.
Scores::Dropout Attention::dropout(int64_t head, int64_t row) const {
  const int64_t* key = seed->data<int64_t>();
  if (seed->dim() > 0) {
    key += head / q.size(1) * seed->stride(0) + head % q.size(1) * seed->stride(1);
  }
  const uint64_t line = (seed->dim() > 0 ? 0 : head * rows) + row;
  return {Mask(*key, kept_), static_cast<int64_t>(line * columns), columns,
          static_cast<float>(1 / kept_)};
}

bool Attention::beats_torch() const {
  return type == Type::kFloat32 ? rows <= 128 * 128 / columns || !blas_is_tuned()
                                : type == Type::kBFloat16 && beats_torch_in_bfloat16();
}

Scores Attention::scores(float* data, int64_t head, int64_t row, int64_t count, bool skips) const {
  count = std::min(count, rows - row);
  int64_t reach = skips ? 0 : columns;
  for (int64_t i = row; skips && i < row + count; ++i) {
    reach = std::max<int64_t>(reach, *head_of<int32_t>(reaches_, head).from(i, 0).data);
  }
  return {data,
          pitch(),
          count,
          is_causal_ ? std::min(row + count, reach) : reach,
          is_causal_ ? row + 1 : reach,
          mask_.defined() ? head_of(mask_, head).from(row, 0) : Matrix{},
          scale_,
          seed ? std::optional(dropout(head, row)) : std::nullopt};
}

}  // namespace fatwood::kernels
