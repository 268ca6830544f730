#include "csrc/operators/float_layer.h"

#include <ATen/ops/mm_cpu_dispatch.h>

#include <array>
#include <numeric>

#include "csrc/kernels/products/gemm.h"
#include "csrc/kernels/rows.h"

namespace fatwood::operators {
namespace {

using at::Tensor;
using Cell = FloatLayer::Cell;

// One step of one direction. Each pointer is to its first row.
struct Step {
  Cell cell;
  int64_t size, width, output_width;
  std::array<int64_t, 4> gates;  // Where each begins in a row, in torch's order.
  const float *given, *recalled, *bias;
  float *h, *c, *output;
  const int64_t* lengths;
  int64_t time;

  FATWOOD_INLINE void advance(int64_t row) const {
    const float *x = given + row * width, *m = recalled + row * width;
    const auto sum = [&](int gate, int64_t j) FATWOOD_LAMBDA {
      return x[gates[gate] + j] + (m[gates[gate] + j] + bias[gates[gate] + j]);
    };
    float *state = h + row * size, *out = output + row * output_width;
    const auto set = [&](auto next) FATWOOD_LAMBDA {
      FATWOOD_VECTORISE
      for (int64_t j = 0; j < size; ++j) {
        out[j] = state[j] = next(j);
      }
    };
    const auto blend = [&](int64_t j, float fresh) FATWOOD_LAMBDA {
      return (state[j] - fresh) * ops::logistic(sum(1, j)) + fresh;
    };
    switch (cell) {
      case Cell::kTanh:
        return set([&](int64_t j) FATWOOD_LAMBDA { return ops::hyperbolic_tangent(sum(0, j)); });
      case Cell::kRelu:
        return set([&](int64_t j) FATWOOD_LAMBDA { return ops::maximum(sum(0, j), 0.0f); });
      case Cell::kGru:
        return set([&](int64_t j) FATWOOD_LAMBDA {
          const int64_t k = gates[2] + j;
          const float reset = ops::logistic(sum(0, j));
          return blend(j, ops::hyperbolic_tangent(x[k] + (m[k] + bias[k]) * reset));
        });
      case Cell::kGruThatResetsFirst:
        return set([&](int64_t j)
                       FATWOOD_LAMBDA { return blend(j, ops::hyperbolic_tangent(sum(2, j))); });
      case Cell::kLstm:
        float* memory = c + row * size;
        return set([&](int64_t j) FATWOOD_LAMBDA {
          memory[j] = ops::logistic(sum(1, j)) * memory[j] +
                      ops::logistic(sum(0, j)) * ops::hyperbolic_tangent(sum(2, j));
          return ops::logistic(sum(3, j)) * ops::hyperbolic_tangent(memory[j]);
        });
    }
  }

  void run(int64_t rows) const {
    kernels::for_rows(rows, 32 * width, [step = *this](int64_t row) FATWOOD_LAMBDA {
      if (!step.lengths || step.time < step.lengths[row]) {
        step.advance(row);
      }
    });
  }

  // Writes the states times their reset gates.
  void reset(int64_t rows, float* to) const {
    kernels::for_rows(rows, 32 * size, [step = *this, to](int64_t row) FATWOOD_LAMBDA {
      const int64_t first = row * step.width + step.gates[0];
      FATWOOD_VECTORISE
      for (int64_t j = 0; j < step.size; ++j) {
        const float recalled = step.recalled[first + j] + step.bias[step.gates[0] + j];
        to[row * step.size + j] =
            step.h[row * step.size + j] * ops::logistic(step.given[first + j] + recalled);
      }
    });
  }
};

std::vector<int64_t> numbers_of(const Tensor& tensor) {
  const Tensor dense = tensor.to(at::kLong).contiguous();
  return {dense.const_data_ptr<int64_t>(), dense.const_data_ptr<int64_t>() + dense.numel()};
}

}  // namespace

void multiply(const Tensor& a, const Tensor& b, Tensor& out) {
  const int64_t m = a.size(0), n = b.size(1), k = a.size(1);
  if (m * n * k == 0 || !out.is_contiguous() || a.is_neg() || b.is_neg() ||
      kernels::prefers_blas(m, n, k)) {
    at::cpu::mm_out(out, a, b);
    return;
  }
  kernels::multiply({{a.const_data_ptr<float>(), a.stride(0), a.stride(1)},
                     {b.const_data_ptr<float>(), b.stride(0), b.stride(1)},
                     nullptr,
                     out.mutable_data_ptr<float>(),
                     n,
                     m,
                     n,
                     k});
}

bool FloatLayer::takes(const Tensor& input, const Tensor& h) {
  return input.is_cpu() && input.dtype() == at::kFloat && h.dtype() == at::kFloat &&
         input.numel() > 0;
}

std::vector<int64_t> FloatLayer::checked_counts(const Tensor& input, const Tensor& h,
                                                const Tensor& c) const {
  const int64_t batch = h.size(1), size = h.size(2), width = size * gate_count();
  const auto counts =
      batch_sizes.defined() ? numbers_of(batch_sizes) : std::vector<int64_t>(input.size(0), batch);
  TORCH_CHECK_VALUE(
      h.dim() == 3 && h.size(0) == std::ssize(directions) &&
          std::reduce(counts.begin(), counts.end()) == input.numel() / input.size(-1) &&
          std::ranges::all_of(counts, [&](int64_t n) { return n > 0 && n <= batch; }) &&
          (cell != Cell::kLstm || c.sizes() == h.sizes()) &&
          (!lengths.defined() || lengths.numel() == batch),
      "The states or the lengths do not fit the input.");
  const auto fits = [&](const Tensor& bias) { return !bias.defined() || bias.numel() == width; };
  for (const Direction& own : directions) {
    TORCH_CHECK_VALUE(own.w.sizes() == at::IntArrayRef({width, input.size(-1)}) &&
                          own.r.sizes() == at::IntArrayRef({width, size}) && fits(own.w_bias) &&
                          fits(own.r_bias),
                      "The weights do not fit the input or the states.");
  }
  return counts;
}

std::vector<Tensor> FloatLayer::run(const Tensor& input, const Tensor& h, const Tensor& c) const {
  const bool is_lstm = cell == Cell::kLstm, resets_first = cell == Cell::kGruThatResetsFirst;
  const int64_t count = std::ssize(directions), batch = h.size(1), size = h.size(2);
  const int64_t width = size * gate_count();
  const Tensor rows = input.flatten(0, -2);
  const std::vector<int64_t> counts = checked_counts(input, h, c);
  const auto limits = lengths.defined() ? numbers_of(lengths) : std::vector<int64_t>();
  std::vector<int64_t> starts(counts.size() + 1);
  std::partial_sum(counts.begin(), counts.end(), starts.begin() + 1);

  std::vector<int64_t> shape = input.sizes().vec();
  shape.back() = count * size;
  const Tensor output = lengths.defined() ? h.new_zeros(shape) : h.new_empty(shape);
  const Tensor last_h = h.clone(at::MemoryFormat::Contiguous);
  const Tensor last_c =
      is_lstm ? c.clone(at::MemoryFormat::Contiguous) : h.new_empty({count, batch, 0});
  const Tensor recalled = h.new_empty({batch, width}), reset = h.new_empty({batch, size});
  Tensor given = h.new_empty({rows.size(0), width});
  const int64_t first_columns = resets_first ? 2 * size : width;

  Step step{};
  step.cell = cell, step.size = size, step.width = width, step.output_width = count * size;
  step.gates = !has_onnx_gates ? std::array<int64_t, 4>{0, size, 2 * size, 3 * size}
               : is_lstm       ? std::array<int64_t, 4>{0, 2 * size, 3 * size, size}
               : width == size ? std::array<int64_t, 4>{}
                               : std::array<int64_t, 4>{size, 0, 2 * size};
  step.recalled = recalled.const_data_ptr<float>();
  step.lengths = lengths.defined() ? limits.data() : nullptr;
  for (int64_t d = 0; d < count; ++d) {
    const Direction& own = directions[d];
    const Tensor bias = own.r_bias.defined() ? own.r_bias.contiguous() : h.new_zeros(width);
    multiply(rows, own.w.t(), given);
    if (own.w_bias.defined()) {
      given.add_(own.w_bias);
    }
    const Tensor r = own.r.t();
    const Tensor first_r = r.slice(1, 0, first_columns), second_r = r.slice(1, first_columns);
    step.bias = bias.const_data_ptr<float>();
    step.h = last_h.mutable_data_ptr<float>() + d * batch * size;
    step.c = is_lstm ? last_c.mutable_data_ptr<float>() + d * batch * size : nullptr;
    Tensor state, first, second;
    for (size_t i = 0; i < counts.size(); ++i) {
      step.time = own.is_reversed ? counts.size() - 1 - i : i;
      const int64_t running = counts[step.time], start = starts[step.time];
      if (!state.defined() || state.size(0) != running) {
        state = last_h[d].slice(0, 0, running);
        first = recalled.as_strided({running, first_columns}, {width, 1});
        second = recalled.slice(0, 0, running).slice(1, first_columns);
      }
      step.given = given.const_data_ptr<float>() + start * width;
      step.output = output.mutable_data_ptr<float>() + (start * count + d) * size;
      multiply(state, first_r, first);
      if (resets_first) {
        step.reset(running, reset.mutable_data_ptr<float>());
        multiply(reset.slice(0, 0, running), second_r, second);
      }
      step.run(running);
    }
  }
  return {output, last_h, last_c};
}

}  // namespace fatwood::operators
