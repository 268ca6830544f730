// Reads and checks the arguments that attention and its backward pass share.
#pragma once

#include "csrc/kernels/kernel.h"
#include "csrc/kernels/products/attention/scores.h"

namespace fatwood::kernels {

// The matrix of one head, from a tensor of [batch, heads, rows, columns].
template <typename T = float>
MatrixOf<T> head_of(const Tensor& tensor, int64_t head) {
  const Ints strides = tensor.strides();
  const int64_t heads = tensor.sizes()[1];
  return {tensor.data<T>() + head / heads * strides[0] + head % heads * strides[1], strides[2],
          strides[3]};
}

class Attention {
 public:
  // The arguments from `first` on are q, k and v. Those from `settings` on are dropout_p,
  // is_causal, attn_mask and scale, and for fatwood::fused_attention the seed.
  bool read(const Call& call, size_t first, size_t settings);

  // In the type of the products' factors.
  Tensor operand(const Tensor& tensor) const;

  bool is_empty() const { return q.numel() == 0 || columns == 0; }

  int64_t cost(int64_t queries) const {
    return std::min<int64_t>(queries, 1 << 16) * columns * (width / 2 + 8);
  }

  // An odd number of cache lines, so that a column of scores spreads over the cache's sets.
  int64_t pitch() const { return round_up(columns, 16) | 16; }

  // Whether the mask hides the last keys from some rows, and nothing in the rows of these heads is
  // so large that a hidden key would still make a NaN. Such keys need no scores.
  bool may_skip(std::initializer_list<const Tensor*> tensors, int64_t head) const;

  Scores scores(float* data, int64_t head, int64_t row, int64_t count, bool skips) const;

  Tensor q, k, v;
  Type type, working;  // Of the results, and of the products' factors.
  int64_t heads, group, rows, columns, width;
  const Tensor* seed = nullptr;

 private:
  bool read_dropout(const Call& call, size_t settings);
  void read_mask(const Tensor& given, Ints sizes);
  Scores::Dropout dropout(int64_t head, int64_t row) const;
  bool beats_torch() const;

  Tensor mask_;
  Tensor reaches_;  // How many keys each row's mask leaves in sight. Undefined if that is all.
  bool is_causal_;
  float scale_;
  double kept_;  // The chance that dropout leaves a weight.
};

}  // namespace fatwood::kernels
