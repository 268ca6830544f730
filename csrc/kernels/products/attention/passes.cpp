// Attention, a block of queries at a time. A block has its scores for all the keys that it sees, so
// memory grows with the length and not with its square.
#include <utility>

#include "csrc/kernels/products/attention/arguments.h"
#include "csrc/kernels/products/attention/factor.h"
#include "csrc/kernels/products/float_result.h"
#include "csrc/kernels/registry.h"
#include "csrc/kernels/rows.h"

namespace fatwood::kernels {
namespace {

constexpr int64_t kForwardRows = 48, kBackwardRows = 72, kNarrowBackwardRows = 128;

// A result of that shape, whose dimensions lie in `order`, from the innermost out.
FloatResult make(Call& call, size_t index, Ints sizes, Type type, Type working, Ints order) {
  bytes_for(sizes, type);
  Sizes strides(sizes.size());
  int64_t stride = 1;
  for (const int64_t dim : order) {
    strides[dim] = std::exchange(stride, stride * std::max<int64_t>(sizes[dim], 1));
  }
  return {call.make(index, sizes, type, strides),
          sizes.size() < 4 || strides[3] == 1 ? strides : contiguous_strides(sizes), working};
}

// From a tensor of [batch, heads, rows].
Matrix totals_of(const Tensor& tensor, int64_t head) {
  const int64_t heads = tensor.size(1);
  return {tensor.data<float>() + head / heads * tensor.stride(0) + head % heads * tensor.stride(1),
          tensor.stride(2), 0};
}

void round_rows(Matrix from, int64_t rows, int64_t columns, MatrixOf<BFloat16> to) {
  pairs::round_rows(from, rows, columns, const_cast<BFloat16*>(to.data), to.row_stride);
}

// Where the sums of some rows of a result are kept: in the result itself if that is float32.
class Sums {
 public:
  Sums(const FloatResult& result, int64_t rows)
      : result_(result.floats()),
        is_direct_(result_.type() == Type::kFloat32),
        own_(is_direct_ ? 0 : rows * result_.size(3)) {}

  Matrix at(int64_t head, int64_t row) const {
    return is_direct_ ? head_of(result_, head).from(row, 0)
                      : Matrix{own_.data(), result_.size(3), 1};
  }

  void finish(int64_t head, int64_t row, int64_t rows) const {
    if (!is_direct_) {
      round_rows(at(head, row), rows, result_.size(3),
                 head_of<BFloat16>(result_, head).from(row, 0));
    }
  }

 private:
  const Tensor& result_;
  bool is_direct_;
  Scratch own_;
};

// A block that is laid out like the scores, as a left factor. `room` is as large as the block.
template <typename T>
MatrixOf<T> as_factor(const float* block, const Scores& scores, float* room) {
  if constexpr (std::is_same_v<T, float>) {
    return {block, scores.pitch, 1};
  } else {
    const MatrixOf<T> rounded{reinterpret_cast<T*>(room), round_up(scores.pitch, 32) | 32, 1};
    round_rows({block, scores.pitch, 1}, scores.rows, scores.columns, rounded);
    return rounded;
  }
}

template <typename T>
int64_t block_rows(int64_t rows, int64_t most) {
  return even_step(rows, most, std::is_same_v<T, float> ? kStripRows : pairs::kStrip);
}

template <typename T>
void attend(const Attention& p, const FloatResult& out, const Tensor& totals) {
  const int64_t step = block_rows<T>(p.rows, kForwardRows), blocks = pieces_of(p.rows, step);
  // Each range packs its keys, which takes about as long as a third of a block.
  share_ranges(p.heads * blocks, grain(p.cost(step)), 4, [&](int64_t begin, int64_t end) {
    Factor<T> keys(p.width, p.columns, p.rows > 2), values(p.columns, p.width, p.rows > 2);
    const Scratch memory(step * p.pitch()), room(step * p.pitch()), factors(step);
    const Sums results(out, step);
    bool skips = false;
    for (int64_t task = begin; task < end; ++task) {
      // Early and late blocks take turns, since a causal one's work grows with its place.
      const int64_t head = task / blocks, turn = task % blocks;
      const int64_t row = (turn % 2 ? blocks - 1 - turn / 2 : turn / 2) * step;
      if (task == begin || task % (blocks * p.group) == 0) {
        keys.set(head_of<T>(p.k, head / p.group).transposed(), p.width, p.columns);
        values.set(head_of<T>(p.v, head / p.group), p.columns, p.width);
      }
      if (task == begin || turn == 0) {
        skips = p.may_skip({&p.k, &p.v}, head / p.group) && p.may_skip({&p.q}, head);
      }
      const Scores scores = p.scores(memory.data(), head, row, step, skips);
      keys.multiply(head_of<T>(p.q, head).from(row, 0), scores.matrix(), scores.rows,
                    p.rows > 2 ? scores.even_columns() : scores.columns, p.width);
      const Matrix logs = totals_of(totals, head).from(row, 0), sums = results.at(head, row);
      weigh(scores, factors.data(), const_cast<float*>(logs.data), logs.row_stride);
      values.multiply(as_factor<T>(scores.data, scores, room.data()), sums, scores.rows, p.width,
                      scores.columns);
      scale_rows(factors.data(), scores.rows, p.width, const_cast<float*>(sums.data),
                 sums.row_stride);
      results.finish(head, row, scores.rows);
    }
  });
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
  const FloatResult out = make(call, 0, like.sizes(), p.type, p.working, order);
  const FloatResult totals =
      make(call, 1, like.sizes().first(3), Type::kFloat32, Type::kFloat32, {1, 2, 0});
  if (p.is_empty()) {
    fill(out.floats(), 0), fill(totals.floats(), 0);
  } else {
    (p.working == Type::kFloat32 ? attend<float> : attend<BFloat16>)(p, out, totals.floats());
  }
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

// The results are for the queries, the keys and the values. Each has all the queries' heads.
template <typename T>
void differentiate(const Attention& p, const Tensor& gradient, const Tensor& totals,
                   const FloatResult* results) {
  const int64_t step =
      block_rows<T>(p.rows, std::is_same_v<T, float> ? kBackwardRows : kNarrowBackwardRows);
  share_ranges(p.heads, grain(2 * p.cost(p.rows)), 1, [&](int64_t begin, int64_t end) {
    Factor<T> key_columns(p.width, p.columns), value_columns(p.width, p.columns);
    Factor<T> keys(p.columns, p.width), block(step, p.width);
    const Scratch memory(step * p.pitch()), slopes(step * p.pitch()), room(step * p.pitch());
    const Sums of_q(results[0], step), of_k(results[1], p.columns), of_v(results[2], p.columns);
    for (int64_t head = begin; head < end; ++head) {
      if (head == begin || head % p.group == 0) {
        key_columns.set(head_of<T>(p.k, head / p.group).transposed(), p.width, p.columns);
        value_columns.set(head_of<T>(p.v, head / p.group).transposed(), p.width, p.columns);
        keys.set(head_of<T>(p.k, head / p.group), p.columns, p.width);
      }
      const bool skips =
          p.may_skip({&p.k, &p.v}, head / p.group) && p.may_skip({&p.q, &gradient}, head);
      const Matrix key_sums = of_k.at(head, 0), value_sums = of_v.at(head, 0);
      // The last block usually sees the most keys. It goes first and sets the sums; the rest add.
      const int64_t last = (p.rows - 1) / step * step;
      for (int64_t row = last; row >= 0; row -= step) {
        const Scores scores = p.scores(memory.data(), head, row, step, skips);
        const int64_t count = scores.rows, seen = scores.columns, even = scores.even_columns();
        const MatrixOf<T> queries = head_of<T>(p.q, head).from(row, 0);
        const MatrixOf<T> given = head_of<T>(gradient, head).from(row, 0);
        key_columns.multiply(queries, scores.matrix(), count, even, p.width);
        value_columns.multiply(given, {slopes.data(), p.pitch(), 1}, count, even, p.width);
        weigh_backward(scores, totals_of(totals, head).from(row, 0), slopes.data());
        block.set(given, count, p.width);
        block.multiply(as_factor<T>(scores.data, scores, room.data()).transposed(), value_sums,
                       seen, p.width, count, row < last);
        const MatrixOf<T> of_scores = as_factor<T>(slopes.data(), scores, room.data());
        block.set(queries, count, p.width);
        block.multiply(of_scores.transposed(), key_sums, seen, p.width, count, row < last);
        keys.multiply(of_scores, of_q.at(head, row), count, p.width, seen);
        of_q.finish(head, row, count);
        for (int64_t unseen = seen; row == last && unseen < p.columns; ++unseen) {
          for (const Matrix& sums : {key_sums, value_sums}) {
            std::fill_n(const_cast<float*>(sums.from(unseen, 0).data), p.width, 0.0f);
          }
        }
      }
      of_k.finish(head, 0, p.columns), of_v.finish(head, 0, p.columns);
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
  const Type of_keys = p.group > 1 ? Type::kFloat32 : p.working;
  const FloatResult results[] = {make(call, 0, p.q.sizes(), p.type, p.working, {3, 1, 2, 0}),
                                 make(call, 1, p.k.sizes(), p.type, of_keys, {3, 1, 2, 0}),
                                 make(call, 2, p.v.sizes(), p.type, of_keys, {3, 1, 2, 0})};
  if (p.is_empty()) {
    for (const FloatResult& result : results) {
      fill(result.floats(), 0), result.finish();
    }
    return true;
  }
  const Sizes sizes{p.q.size(0), p.q.size(1), p.columns, p.width};
  const auto by_head = [&](const FloatResult& result) {
    return p.group > 1 ? FloatResult(empty(sizes), contiguous_strides(sizes)) : result;
  };
  const FloatResult shares[] = {results[0], by_head(results[1]), by_head(results[2])};
  (p.working == Type::kFloat32 ? differentiate<float>
                               : differentiate<BFloat16>)(p, p.operand(call[0].tensor()),
                                                          as_floats(call[place].tensor()), shares);
  for (int index = 0; index < 3; ++index) {
    if (index > 0 && p.group > 1) {
      sum_groups(shares[index].floats(), results[index].floats(), p.group);
    }
    results[index].finish();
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
