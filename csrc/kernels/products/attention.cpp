// Attention, a block of queries at a time. A block has its scores for all the keys that it sees, so
// memory grows with the length and not with its square.
#include <cmath>
#include <utility>

#include "csrc/kernels/products/bfloat16/gemm.h"
#include "csrc/kernels/products/blocks.h"
#include "csrc/kernels/products/float_result.h"
#include "csrc/kernels/products/panels.h"
#include "csrc/kernels/products/scores.h"
#include "csrc/kernels/registry.h"
#include "csrc/kernels/rows.h"

namespace fatwood::kernels {
namespace {

constexpr int64_t kForwardRows = 48, kBackwardRows = 72;
constexpr int64_t kMostElements = int64_t{1} << 36;  // An expanded tensor could overflow a size.

// The matrix of one head, from a tensor of [batch, heads, rows, columns].
Matrix head_of(const Tensor& tensor, int64_t head) {
  const Ints strides = tensor.strides();
  const int64_t heads = tensor.sizes()[1];
  return {tensor.data<float>() + head / heads * strides[0] + head % heads * strides[1], strides[2],
          strides[3]};
}

// A result of that shape, whose dimensions lie in `order`, from the innermost out.
FloatResult make(Call& call, size_t index, Ints sizes, Type type, Ints order) {
  bytes_for(sizes, type);
  Sizes strides(sizes.size());
  int64_t stride = 1;
  for (const int64_t dim : order) {
    strides[dim] = std::exchange(stride, stride * std::max<int64_t>(sizes[dim], 1));
  }
  return {call.make(index, sizes, type, strides),
          sizes.size() < 4 || strides[3] == 1 ? strides : contiguous_strides(sizes)};
}

// The right side of several products, packed once unless they have too few rows to repay that.
class Factor {
 public:
  Factor(int64_t depth, int64_t columns, bool packs = true)
      : depth_(depth), packs_(packs), panels_(packs ? depth * packed_width(columns) : 0) {}

  void set(Matrix b, int64_t depth, int64_t columns) {
    b_ = b, depth_ = depth;
    if (packs_) {
      pack_panels(b, depth, columns, panels_.data());
    }
  }

  // With its first `k` rows and `n` columns. Only a packed one can add to `out`.
  void multiply(Matrix a, Matrix out, int64_t m, int64_t n, int64_t k, bool adds = false) const {
    float* const to = const_cast<float*>(out.data);
    if (!packs_) {
      return kernels::multiply({a, b_, nullptr, to, out.row_stride, m, n, k});
    }
    const int64_t depth = even_step(k, kBlockDepth), columns = 2 * kBlockColumns;
    for (int64_t j = 0; j < n; j += columns) {
      for (int64_t first = 0; first < k; first += depth) {
        multiply_block({a.from(0, first), panels_.data() + j * depth_ + first * panel_width(),
                        depth_, adds || first > 0 ? out.from(0, j) : Matrix{}, to + j,
                        out.row_stride, m, std::min(columns, n - j), std::min(depth, k - first)});
      }
    }
  }

 private:
  Matrix b_{};
  int64_t depth_;
  bool packs_;
  Scratch panels_;
};

struct Attention {
  // The arguments from `first` on are q, k and v. Those from `settings` on are dropout_p,
  // is_causal, attn_mask and scale, and for fatwood::fused_attention the seed.
  bool read(const Call& call, size_t first, size_t settings) {
    q = call[first].tensor(), k = call[first + 1].tensor(), v = call[first + 2].tensor();
    type = q.type();
    if (q.dim() != 4 || k.dim() != 4 || k.sizes() != v.sizes() || k.size(0) != q.size(0) ||
        k.size(3) != q.size(3) || k.type() != type || v.type() != type ||
        (k.size(1) ? q.size(1) % k.size(1) : q.size(1))) {
      return call.refuse("Queries of ", describe(q), " cannot attend to keys of ", describe(k),
                         " and values of ", describe(v), ".");
    }
    if (std::max(q.numel(), k.numel()) > kMostElements) {
      return call.refuse("Queries of ", describe(q), " or keys of ", describe(k),
                         " are too large.");
    }
    if (!read_dropout(call, settings)) {
      return false;
    }
    heads = q.size(0) * q.size(1), rows = q.size(2), columns = k.size(2), width = q.size(3);
    group = k.size(1) ? q.size(1) / k.size(1) : 1;
    is_causal = call[settings + 1].boolean();
    scale = call[settings + 3].is_none() ? 1 / std::sqrt(width) : call[settings + 3].real();
    const Tensor* const given = call[settings + 2].optional_tensor();
    const int64_t scores[] = {q.size(0), q.size(1), rows, columns};
    if (given && !expands_to(given->sizes(), scores)) {
      return call.refuse("A mask of ", describe(*given), " does not fit scores of shape ",
                         Ints(scores), ".");
    }
    if (call.may_decline() && !seed && (is_empty() || !beats_torch())) {
      return false;
    }
    q = as_floats(q), k = as_floats(k), v = as_floats(v);
    if (given) {
      mask = as_floats(*given);
      Sizes strides(4);
      for (int64_t back = 1; back <= mask.dim(); ++back) {
        strides[4 - back] = mask.size(-back) == 1 ? 0 : mask.stride(-back);
      }
      mask = mask.view(scores, strides, mask.offset());
    }
    return true;
  }

  bool read_dropout(const Call& call, size_t settings) {
    kept = 1 - call[settings].real();
    if (call.size() == settings + 4) {
      return kept == 1 || call.refuse("This attention has no dropout.");
    }
    seed = &call[settings + 4].tensor();
    if (!kNarrowFloats.has(type) || !(0 < kept && kept <= 1) || seed->type() != Type::kInt64 ||
        (seed->dim() > 0 && seed->sizes() != Ints(q.sizes().first(2)))) {
      return call.refuse("Queries of ", describe(q), " cannot have a dropout of ", 1 - kept,
                         " from a seed of ", describe(*seed), ".");
    }
    return true;
  }

  // One seed is the key of a mask of [batch, heads, rows, columns]. With one for each head, each
  // has a mask of its own, which stays the same wherever a sharded plan puts that head.
  Scores::Dropout dropout(int64_t head, int64_t row) const {
    const int64_t* key = seed->data<int64_t>();
    if (seed->dim() > 0) {
      key += head / q.size(1) * seed->stride(0) + head % q.size(1) * seed->stride(1);
    }
    const uint64_t line = (seed->dim() > 0 ? 0 : head * rows) + row;
    return {Mask(*key, kept), static_cast<int64_t>(line * columns), columns,
            static_cast<float>(1 / kept)};
  }

  bool is_empty() const { return q.numel() == 0 || columns == 0; }

  bool beats_torch() const {
    return type == Type::kFloat32 ? rows <= 128 * 128 / columns || !blas_is_tuned()
                                  : type == Type::kBFloat16 && beats_torch_in_bfloat16();
  }

  int64_t cost(int64_t queries) const {
    return std::min<int64_t>(queries, 1 << 16) * columns * (width / 2 + 8);
  }

  // An odd number of cache lines, so that a column of scores spreads over the cache's sets.
  int64_t pitch() const { return round_up(columns, 16) | 16; }

  Scores scores(float* data, int64_t head, int64_t row, int64_t count) const {
    count = std::min(count, rows - row);
    return {data,
            pitch(),
            count,
            is_causal ? std::min(row + count, columns) : columns,
            is_causal ? row + 1 : columns,
            mask.defined() ? head_of(mask, head).from(row, 0) : Matrix{},
            scale,
            seed ? std::optional(dropout(head, row)) : std::nullopt};
  }

  Tensor q, k, v, mask;
  Type type;
  bool is_causal;
  int64_t heads, group, rows, columns, width;
  float scale;
  const Tensor* seed = nullptr;
  double kept;  // The chance that dropout leaves a weight.
};

// From a tensor of [batch, heads, rows].
Matrix totals_of(const Tensor& tensor, int64_t head) {
  const int64_t heads = tensor.size(1);
  return {tensor.data<float>() + head / heads * tensor.stride(0) + head % heads * tensor.stride(1),
          tensor.stride(2), 0};
}

bool attention(Call& call) {
  Attention p;
  if (!p.read(call, 0, 3)) {
    return false;
  }
  const Tensor& like = call[0].tensor();
  int64_t order[] = {3, 2, 1, 0};
  if (!p.seed) {  // With dropout, torch's result is contiguous.
    std::ranges::sort(order, {}, [&](int64_t dim) {
      return std::pair(like.stride(dim) ? like.stride(dim) : INT64_MAX, -dim);
    });
  }
  const FloatResult out = make(call, 0, like.sizes(), p.type, order);
  const FloatResult totals = make(call, 1, like.sizes().first(3), Type::kFloat32, {1, 2, 0});
  if (p.is_empty()) {
    fill(out.floats(), 0), fill(totals.floats(), 0);
    return out.finish(), true;
  }
  const int64_t step = even_step(p.rows, kForwardRows, kStripRows);
  const int64_t blocks = pieces_of(p.rows, step);
  parallel_for(0, p.heads * blocks, grain(p.cost(step)), [&](int64_t begin, int64_t end) {
    Factor keys(p.width, p.columns, p.rows > 2), values(p.columns, p.width, p.rows > 2);
    const Scratch memory(step * p.pitch()), factors(step);
    for (int64_t task = begin; task < end; ++task) {
      // Early and late blocks take turns, since a causal one's work grows with its place.
      const int64_t head = task / blocks, turn = task % blocks;
      const int64_t row = (turn % 2 ? blocks - 1 - turn / 2 : turn / 2) * step;
      if (task == begin || task % (blocks * p.group) == 0) {
        keys.set(head_of(p.k, head / p.group).transposed(), p.width, p.columns);
        values.set(head_of(p.v, head / p.group), p.columns, p.width);
      }
      const Scores scores = p.scores(memory.data(), head, row, step);
      keys.multiply(head_of(p.q, head).from(row, 0), scores.matrix(), scores.rows,
                    p.rows > 2 ? scores.even_columns() : scores.columns, p.width);
      const Matrix logs = totals_of(totals.floats(), head).from(row, 0);
      weigh(scores, factors.data(), const_cast<float*>(logs.data), logs.row_stride);
      const Matrix result = head_of(out.floats(), head).from(row, 0);
      values.multiply(scores.matrix(), result, scores.rows, p.width, scores.columns);
      scale_rows(factors.data(), scores.rows, p.width, const_cast<float*>(result.data),
                 result.row_stride);
    }
  });
  return out.finish(), true;
}

// Adds up the heads that share their keys, in order.
void sum_groups(const Tensor& shares, const Tensor& out, int64_t group) {
  const int64_t rows = out.size(2), width = out.size(3);
  parallel_for(0, out.numel() / width, grain(group * width), [&](int64_t begin, int64_t end) {
    for (int64_t line = begin; line < end; ++line) {
      float* const to = const_cast<float*>(head_of(out, line / rows).from(line % rows, 0).data);
      const float* from = head_of(shares, line / rows * group).from(line % rows, 0).data;
      std::copy_n(from, width, to);
      for (int64_t member = 1; member < group; ++member) {
        from += rows * width;
        std::transform(to, to + width, from, to, std::plus());
      }
    }
  });
}

// The totals are the argument numbered `place`. Torch's op has the output before them.
bool attention_backward(Call& call, size_t place) {
  Attention p;
  if (!p.read(call, 1, place + 1)) {
    return false;
  }
  if (call[0].tensor().sizes() != p.q.sizes() || call[0].tensor().type() != p.type ||
      call[place].tensor().sizes() != Ints(p.q.sizes().first(3))) {
    return call.refuse("A gradient of ", describe(call[0].tensor()), " and totals of ",
                       describe(call[place].tensor()), " do not fit queries of ",
                       describe(call[1].tensor()), ".");
  }
  const Tensor gradient = as_floats(call[0].tensor()), totals = as_floats(call[place].tensor());
  const FloatResult results[] = {make(call, 0, p.q.sizes(), p.type, {3, 1, 2, 0}),
                                 make(call, 1, p.k.sizes(), p.type, {3, 1, 2, 0}),
                                 make(call, 2, p.v.sizes(), p.type, {3, 1, 2, 0})};
  if (p.is_empty()) {
    for (const FloatResult& result : results) {
      fill(result.floats(), 0), result.finish();
    }
    return true;
  }
  const int64_t by_head[] = {p.q.size(0), p.q.size(1), p.columns, p.width};
  const Tensor of_k = p.group > 1 ? empty(by_head) : results[1].floats();
  const Tensor of_v = p.group > 1 ? empty(by_head) : results[2].floats();
  const int64_t step = even_step(p.rows, kBackwardRows, kStripRows);
  parallel_for(0, p.heads, grain(2 * p.cost(p.rows)), [&](int64_t begin, int64_t end) {
    Factor key_columns(p.width, p.columns), value_columns(p.width, p.columns);
    Factor keys(p.columns, p.width), block(step, p.width);
    const Scratch memory(2 * step * p.pitch());
    for (int64_t head = begin; head < end; ++head) {
      if (head == begin || head % p.group == 0) {
        key_columns.set(head_of(p.k, head / p.group).transposed(), p.width, p.columns);
        value_columns.set(head_of(p.v, head / p.group).transposed(), p.width, p.columns);
        keys.set(head_of(p.k, head / p.group), p.columns, p.width);
      }
      const Matrix key_sums = head_of(of_k, head), value_sums = head_of(of_v, head);
      // The last block sees the most keys. It goes first and sets the sums, and the rest add.
      const int64_t last = (p.rows - 1) / step * step;
      for (int64_t row = last; row >= 0; row -= step) {
        const Scores scores = p.scores(memory.data(), head, row, step);
        const int64_t count = scores.rows, seen = scores.columns;
        float* const second = memory.data() + step * p.pitch();
        const Matrix slopes{second, p.pitch(), 1}, queries = head_of(p.q, head).from(row, 0);
        const Matrix given = head_of(gradient, head).from(row, 0);
        key_columns.multiply(queries, scores.matrix(), count, scores.even_columns(), p.width);
        value_columns.multiply(given, slopes, count, scores.even_columns(), p.width);
        weigh_backward(scores, totals_of(totals, head).from(row, 0), second);
        block.set(given, count, p.width);
        block.multiply(scores.matrix().transposed(), value_sums, seen, p.width, count, row < last);
        block.set(queries, count, p.width);
        block.multiply(slopes.transposed(), key_sums, seen, p.width, count, row < last);
        keys.multiply(slopes, head_of(results[0].floats(), head).from(row, 0), count, p.width,
                      seen);
        for (int64_t unseen = seen; row == last && unseen < p.columns; ++unseen) {
          for (const Matrix& sums : {key_sums, value_sums}) {
            std::fill_n(const_cast<float*>(sums.from(unseen, 0).data), p.width, 0.0f);
          }
        }
      }
    }
  });
  if (p.group > 1) {
    sum_groups(of_k, results[1].floats(), p.group);
    sum_groups(of_v, results[2].floats(), p.group);
  }
  for (const FloatResult& result : results) {
    result.finish();
  }
  return true;
}

const Registration rows{
    {"aten::_scaled_dot_product_flash_attention_for_cpu", 7, kNarrowFloats, attention,
     Rank::kFirst},
    {"aten::_scaled_dot_product_flash_attention_for_cpu_backward", 10, kNarrowFloats,
     [](Call& call) { return attention_backward(call, 5); }, Rank::kFirst},
    {"fatwood::fused_attention", 8, kNarrowFloats | Types{Type::kInt64}, attention, Rank::kFirst},
    {"fatwood::fused_attention_backward", 10, kNarrowFloats | Types{Type::kInt64},
     [](Call& call) { return attention_backward(call, 4); }, Rank::kFirst},
};

}  // namespace
}  // namespace fatwood::kernels
