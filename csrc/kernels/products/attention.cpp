// Attention over short sequences, whose scores for one head fit in the cache.
#include <ATen/ExpandUtils.h>

#include <cmath>

#include "csrc/kernels/products/gemm.h"
#include "csrc/kernels/rows.h"

namespace fatwood::kernels {
namespace {

constexpr int64_t kMostScores = 128 * 128;

// The matrix of one head, from a tensor of [batch, heads, rows, columns].
Matrix head_of(const at::Tensor& tensor, int64_t head, bool transposed = false) {
  const at::IntArrayRef strides = tensor.strides();
  const int64_t heads = tensor.sizes()[1];
  return {floats_of(tensor) + head / heads * strides[0] + head % heads * strides[1],
          strides[2 + transposed], strides[3 - transposed]};
}

void multiply_into(const at::Tensor& out, int64_t head, Matrix a, Matrix b, int64_t depth) {
  const Matrix place = head_of(out, head);
  multiply({a, b, nullptr, const_cast<float*>(place.data), place.row_stride, out.size(2),
            out.size(3), depth});
}

// With dense rows, and its other dimensions in the order of `like`'s.
const at::Tensor& make_like(Results& results, size_t index, const at::Tensor& like) {
  int64_t order[] = {2, 1, 0}, strides[] = {0, 0, 0, 1}, stride = like.size(3);
  std::ranges::sort(order, {}, [&](int64_t dim) { return std::pair(like.stride(dim), -dim); });
  for (const int64_t dim : order) {
    strides[dim] = std::exchange(stride, stride * like.size(dim));
  }
  return results.make(index, like.sizes(), at::kFloat, strides);
}

struct Attention {
  // `settings` are dropout_p, is_causal, attn_mask and scale.
  Attention(Arguments qkv, Arguments settings)
      : q(tensor_of(qkv[0])),
        k(tensor_of(qkv[1])),
        v(tensor_of(qkv[2])),
        mask(tensor_of(settings[2])),
        is_causal(settings[1].toBool()) {
    for (const at::Tensor* each : {q, k, v}) {
      if (!each || each->dim() != 4 || each->stride(3) != 1 || each->size(0) != q->size(0) ||
          each->size(1) != q->size(1) || each->size(3) != q->size(3)) {
        return;
      }
    }
    heads = q->size(0) * q->size(1), rows = q->size(2), columns = k->size(2), width = q->size(3);
    scale = settings[3].isNone() ? 1 / std::sqrt(width) : settings[3].toDouble();
    const int64_t scores[] = {q->size(0), q->size(1), rows, columns};
    const bool mask_fits = mask && at::is_expandable_to(mask->sizes(), scores) && mask->dim() > 0 &&
                           mask->size(-1) == columns && mask->stride(-1) == 1;
    is_handled = v->size(2) == columns && rows * columns <= kMostScores &&
                 settings[0].toDouble() == 0 && (settings[2].isNone() || mask_fits);
    for (int64_t back = 2; is_handled && mask && back <= mask->dim(); ++back) {
      mask_strides[4 - back] = mask->size(-back) == 1 ? 0 : mask->stride(-back);
    }
  }

  int64_t cost() const { return rows * columns * (width / 2 + 8); }

  // Each thread has room for two matrices of scores.
  static float* scratch() {
    thread_local std::vector<float> memory(2 * kMostScores);
    return memory.data();
  }

  void score(int64_t head, float* scores) const {
    multiply({head_of(*q, head), head_of(*k, head, true), nullptr, scores, columns, rows, columns,
              width});
    const float* const masks = !mask ? nullptr
                                     : floats_of(*mask) + head / q->size(1) * mask_strides[0] +
                                           head % q->size(1) * mask_strides[1];
    for_rows(rows, 0, [*this, scores, masks](int64_t row) FATWOOD_LAMBDA {
      float* const line = scores + row * columns;
      const int64_t seen = is_causal ? std::min(row + 1, columns) : columns;
      FATWOOD_VECTORISE
      for (int64_t j = 0; j < seen; ++j) {
        line[j] = line[j] * scale + (masks ? masks[row * mask_strides[2] + j] : 0);
      }
      std::fill(line + seen, line + columns, -INFINITY);
    });
  }

  const at::Tensor *q, *k, *v, *mask;
  bool is_causal;
  bool is_handled = false;
  int64_t heads = 0, rows = 0, columns = 0, width = 0;
  int64_t mask_strides[3] = {};
  float scale = 0;
};

}  // namespace

bool attention(Arguments arguments, Results& results) {
  const Attention call(arguments, arguments.slice(3));
  if (!call.is_handled) {
    return false;
  }
  const at::Tensor out = make_like(results, 0, *call.q);
  float* const log_totals = results.floats(1, call.q->sizes().slice(0, 3));
  const int64_t rows = call.rows, columns = call.columns;
  parallel_for(0, call.heads, grain(call.cost()), [&](int64_t begin, int64_t end) {
    float* const scores = Attention::scratch();
    for (int64_t head = begin; head < end; ++head) {
      call.score(head, scores);
      for_rows(rows, 0, [=](int64_t row) FATWOOD_LAMBDA {
        float* const line = scores + row * columns;
        const float found = largest(line, columns), top = found == -INFINITY ? 0 : found;
        const auto sum = static_cast<float>(sum_of(columns, [=](int64_t j) FATWOOD_LAMBDA {
          return line[j] = ops::exponential(line[j] - top);
        }));
        const float total =
            sum == 0 ? 1 : sum;  // As in torch, a row that sees nothing gives zeros.
        log_totals[head * rows + row] = top + std::log(total);
        FATWOOD_VECTORISE
        for (int64_t j = 0; j < columns; ++j) {
          line[j] *= 1 / total;
        }
      });
      multiply_into(out, head, {scores, columns, 1}, head_of(*call.v, head), columns);
    }
  });
  return true;
}

bool attention_backward(Arguments arguments, Results& results) {
  const Attention call(arguments.slice(1), arguments.slice(6));
  const at::Tensor *gradient = tensor_of(arguments[0]), *log_totals = tensor_of(arguments[5]);
  if (!call.is_handled || !gradient || gradient->sizes() != call.q->sizes() || !log_totals ||
      log_totals->sizes() != call.q->sizes().slice(0, 3)) {
    return false;
  }
  const at::Tensor of_q = make_like(results, 0, *call.q), of_k = make_like(results, 1, *call.k);
  const at::Tensor of_v = make_like(results, 2, *call.v);
  const int64_t rows = call.rows, columns = call.columns, stride = log_totals->stride(2);
  const float scale = call.scale;
  parallel_for(0, call.heads, grain(2 * call.cost()), [&](int64_t begin, int64_t end) {
    float *const weights = Attention::scratch(), *const slopes = weights + kMostScores;
    for (int64_t head = begin; head < end; ++head) {
      const float* const shifts = floats_of(*log_totals) +
                                  head / call.q->size(1) * log_totals->stride(0) +
                                  head % call.q->size(1) * log_totals->stride(1);
      call.score(head, weights);
      multiply({head_of(*gradient, head), head_of(*call.v, head, true), nullptr, slopes, columns,
                rows, columns, call.width});
      for_rows(rows, 0, [=](int64_t row) FATWOOD_LAMBDA {
        float *const p = weights + row * columns, *const g = slopes + row * columns;
        const float shift = shifts[row * stride];
        // The shift is the sum of the largest score and the total's logarithm, whose digits it has
        // lost if that score is large, as under a mask of -1e9. So the weights need a total anew.
        const double sum = sum_of(columns, [=](int64_t j) FATWOOD_LAMBDA {
          return p[j] = ops::exponential(p[j] - shift);
        });
        const auto total = static_cast<float>(sum == 0 ? 1 : sum);
        const auto mean = static_cast<float>(
            sum_of(columns, [=](int64_t j) FATWOOD_LAMBDA { return g[j] * (p[j] /= total); }));
        FATWOOD_VECTORISE
        for (int64_t j = 0; j < columns; ++j) {
          g[j] = (g[j] - mean) * p[j] * scale;
        }
      });
      multiply_into(of_v, head, {weights, 1, columns}, head_of(*gradient, head), rows);
      multiply_into(of_k, head, {slopes, 1, columns}, head_of(*call.q, head), rows);
      multiply_into(of_q, head, {slopes, columns, 1}, head_of(*call.k, head), columns);
    }
  });
  return true;
}

}  // namespace fatwood::kernels
