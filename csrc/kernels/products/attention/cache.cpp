// Attention over the keys and values that a session has kept. Its work follows the tokens held.
#include <cmath>
#include <utility>

#include "csrc/base/copy.h"
#include "csrc/kernels/products/attention/factor.h"
#include "csrc/kernels/products/attention/scores.h"
#include "csrc/kernels/registry.h"
#include "csrc/kernels/rows.h"

namespace fatwood::kernels {
namespace {

constexpr int64_t kBlockQueries = 48, kBlockKeys = 64;

int64_t count_in(const Tensor& held, int64_t added, int64_t most) {
  FATWOOD_CHECK_TYPE(held.type() == Type::kInt64 && held.numel() == 1,
                     "The number of tokens held must be one int64.");
  const int64_t count = *held.data<int64_t>();
  FATWOOD_CHECK_VALUE(count >= 0 && count <= most && added <= most - count, "The session holds ",
                      count, " tokens, and ", added, " more would pass its max_length of ", most,
                      ". Reset it, or export the model with a larger max_length.");
  return count;
}

bool next_positions(Call& call) {
  const Tensor& tokens = call[1].tensor();
  const int64_t count = tokens.size(-1),
                first = count_in(call[0].tensor(), count, call[2].integer());
  auto* const out = call.make(0, {1, count}, Type::kInt64).mutable_data<int64_t>();
  for (int64_t i = 0; i < count; ++i) {
    out[i] = first + i;
  }
  return true;
}

// One of [tokens, heads, width].
struct Cache {
  explicit Cache(const Tensor& given) : tensor(given) {
    FATWOOD_CHECK_VALUE(tensor_of(&given) && given.dim() == 3 && given.is_contiguous(),
                        "A cache must be contiguous float32 with 3 dimensions, and is ",
                        describe(given), ".");
    heads = given.size(1), width = given.size(2);
  }

  Matrix of(int64_t head, int64_t token) const {
    return {tensor.data<float>() + (token * heads + head) * width, heads * width, 1};
  }

  // From [1, heads, count, width].
  void write(const Tensor& added, int64_t first, int64_t count) const {
    const int64_t sizes[] = {1, heads, count, width};
    FATWOOD_CHECK_VALUE(added.sizes() == Ints(sizes), describe(added), " does not fit a cache of ",
                        describe(tensor), " and ", count, " queries.");
    copy(tensor.view(sizes, {0, width, heads * width, 1}, tensor.offset() + first * heads * width),
         added);
  }

  const Tensor& tensor;
  int64_t heads, width;
};

class CachedAttention {
 public:
  explicit CachedAttention(Call& call)
      : q_(call[0].tensor()),
        keys_(call[3].tensor()),
        values_(call[4].tensor()),
        is_causal_(!call[1].is_none()),
        window_(is_causal_ ? call[6].integer() : 0),
        scale_(call[7].real()),
        cap_(call[8].real()) {
    FATWOOD_CHECK_VALUE(tensor_of(&q_) && q_.dim() == 4 && q_.size(0) == 1 &&
                            q_.size(1) % keys_.heads == 0 && q_.size(3) == keys_.width &&
                            keys_.tensor.sizes().first(2) == values_.tensor.sizes().first(2) &&
                            window_ >= 0,
                        "Queries of ", describe(q_), " cannot attend to keys of ",
                        describe(keys_.tensor), " and values of ", describe(values_.tensor), ".");
    heads_ = q_.size(1), rows_ = q_.size(2), group_ = heads_ / keys_.heads;
    held_ = count_in(call[5].tensor(), is_causal_ ? rows_ : 0, keys_.tensor.size(0));
    FATWOOD_CHECK_VALUE(is_causal_ || held_ > 0, "The session holds no encoder's output. Call its ",
                        "entry point `encode` first.");
    if (is_causal_) {
      keys_.write(call[1].tensor(), held_, rows_);
      values_.write(call[2].tensor(), held_, rows_);
    }
    first_ = window_ ? std::max<int64_t>(held_ + 1 - window_, 0) : 0;
    columns_ = held_ + (is_causal_ ? rows_ : 0) - first_;
    out_ = call.floats(0, {1, rows_, heads_, values_.width});
  }

  void run() const { rows_ == 1 ? by_keys() : by_queries(); }

 private:
  Matrix queries(int64_t head, int64_t row, int64_t row_stride) const {
    return {q_.data<float>() + head * q_.stride(1) + row * q_.stride(2), row_stride, q_.stride(3)};
  }

  // With a cap, a score is cap tanh(product scale / cap).
  void weigh_capped(Scores scores, float* factors, float* logs) const {
    if (cap_ != 0) {
      const float factor = std::exchange(scores.scale, cap_) / cap_;
      for_rows(scores.rows, 0, [=, line = scores.data](int64_t row) FATWOOD_LAMBDA {
        FATWOOD_VECTORISE
        for (int64_t i = row * scores.pitch; i < row * scores.pitch + scores.columns; ++i) {
          line[i] = ops::hyperbolic_tangent(line[i] * factor);
        }
      });
    }
    weigh(scores, factors, logs, 1);
  }

  // For one token. A task takes a block of keys for all heads, and so reads memory in order.
  void by_keys() const {
    const int64_t blocks = pieces_of(columns_, kBlockKeys), width = values_.width;
    const int64_t step = even_step(columns_, kBlockKeys), each = round_up(heads_ * (width + 2), 16);
    const Scratch parts(blocks * each);
    const auto factors_of = [&](int64_t block) { return parts.data() + block * each; };
    share(blocks, [&](int64_t block) {
      const int64_t first = first_ + block * step, count = std::min(step, columns_ - block * step);
      Factor<float> factor(std::max(keys_.width, step), std::max(width, step), group_ > 2);
      const Scratch memory(heads_ * kBlockKeys);
      const Scores scores{memory.data(), kBlockKeys, heads_, count, count, {}, scale_, {}};
      float *const factors = factors_of(block), *const sums = factors + 2 * heads_;
      for (int64_t head = 0; head < heads_; head += group_) {
        factor.set(keys_.of(head / group_, first).transposed(), keys_.width, count);
        factor.multiply(queries(head, 0, q_.stride(1)), scores.matrix().from(head, 0), group_,
                        group_ > 2 ? scores.even_columns() : count, keys_.width);
      }
      weigh_capped(scores, factors, factors + heads_);
      for (int64_t head = 0; head < heads_; head += group_) {
        factor.set(values_.of(head / group_, first), count, width);
        factor.multiply(scores.matrix().from(head, 0), {sums + head * width, width, 1}, group_,
                        width, count);
      }
    });
    for_rows(heads_, blocks * width, [=, this, parts = parts.data()](int64_t head) FATWOOD_LAMBDA {
      float top = -INFINITY, total = 0, *const out = out_ + head * width;
      for (int64_t block = 0; block < blocks; ++block) {
        top = std::max(top, parts[block * each + heads_ + head]);
      }
      std::fill_n(out, width, 0.0f);
      for (const float* part = parts; part < parts + blocks * each; part += each) {
        const float share = std::exp(part[heads_ + head] - top), factor = share * part[head];
        total += share;
        FATWOOD_VECTORISE_SHORT
        for (int64_t j = 0; j < width; ++j) {
          out[j] += part[2 * heads_ + head * width + j] * factor;
        }
      }
      const float inverse = 1 / total;
      scale_rows(&inverse, 1, width, out, 0);
    });
  }

  // Each row of a block hides one more key than the row before, so one line masks them all.
  Matrix window_mask(int64_t row, int64_t step, float* line) const {
    const int64_t hidden = held_ + row + 1 - window_ - first_;
    if (!window_ || hidden + step <= 1) {
      return {};
    }
    std::fill(std::fill_n(line, step + hidden, -INFINITY), line + step + columns_, 0.0f);
    return {line + step, -1, 1};
  }

  void by_queries() const {
    const int64_t step = even_step(rows_, kBlockQueries, kStripRows),
                  blocks = pieces_of(rows_, step);
    const int64_t width = values_.width, pitch = round_up(columns_, 16) | 16;
    share_ranges(
        heads_ * blocks, grain(step * columns_ * width), 4, [&](int64_t begin, int64_t end) {
          Factor<float> keys(keys_.width, columns_), values(columns_, width);
          const Scratch memory(step * pitch), factors(2 * step),
              line(window_ ? step + columns_ : 0);
          for (int64_t task = begin; task < end; ++task) {
            // Early and late blocks take turns, since a block's work grows with its place.
            const int64_t head = task / blocks, turn = task % blocks;
            const int64_t row = (turn % 2 ? blocks - 1 - turn / 2 : turn / 2) * step;
            if (task == begin || task % (blocks * group_) == 0) {
              keys.set(keys_.of(head / group_, first_).transposed(), keys_.width, columns_);
              values.set(values_.of(head / group_, first_), columns_, width);
            }
            const int64_t count = std::min(step, rows_ - row);
            const int64_t seen = is_causal_ ? held_ + row + 1 - first_ : columns_;
            const Scores scores{memory.data(), pitch,
                                count,         std::min(seen + count - 1, columns_),
                                seen,          window_mask(row, step, line.data()),
                                scale_,        {}};
            keys.multiply(queries(head, row, q_.stride(2)), scores.matrix(), count,
                          scores.even_columns(), keys_.width);
            weigh_capped(scores, factors.data(), factors.data() + step);
            float* const sums = out_ + (row * heads_ + head) * width;
            values.multiply(scores.matrix(), {sums, heads_ * width, 1}, count, width,
                            scores.columns);
            scale_rows(factors.data(), count, width, sums, heads_ * width);
          }
        });
  }

  const Tensor& q_;
  Cache keys_, values_;
  bool is_causal_;  // Otherwise it adds no keys, and each query sees all that are held.
  int64_t window_;
  float scale_, cap_;
  int64_t heads_, rows_, group_, held_;
  int64_t first_, columns_;  // The keys that any query sees.
  float* out_;
};

const Registration rows{
    {"fatwood::next_positions", 3, Types{Type::kInt64}, next_positions, Rank::kFirst},
    {"fatwood::cached_attention", 9, Types{Type::kFloat32, Type::kInt64},
     [](Call& call) { return CachedAttention(call).run(), true; }, Rank::kFirst},
};

}  // namespace
}  // namespace fatwood::kernels
