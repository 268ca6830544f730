#include "csrc/operators/trained_layer.h"

#include <ATen/ops/cat.h>
#include <torch/csrc/autograd/custom_function.h>

#include <utility>

#include "csrc/kernels/products/blocks.h"
#include "csrc/kernels/products/gemm.h"
#include "csrc/kernels/rows.h"

namespace fatwood::operators {
namespace {

using at::Tensor;
using Cell = FloatLayer::Cell;
using torch::autograd::AutogradContext;
using torch::autograd::variable_list;

float* floats(const Tensor& tensor) { return tensor.mutable_data_ptr<float>(); }

Tensor product(const Tensor& a, const Tensor& b) {
  Tensor out = a.new_empty({a.size(0), b.size(1)});
  multiply(a, b, out);
  return out;
}

// The matrix that every step multiplies by, packed once.
class Recurrence {
 public:
  explicit Recurrence(const Tensor& b) : panels_(b.size(0) * kernels::packed_width(b.size(1))) {
    product_.b = {b.const_data_ptr<float>(), b.stride(0), b.stride(1)};
    product_.k = b.size(0), product_.n = product_.out_stride = b.size(1);
    product_.packed_width = kernels::packed_width(product_.n);
    kernels::pack(product_, panels_.data());
    product_.packed = panels_.data();
  }

  void multiply(const float* a, int64_t rows, const float* bias, float* out) {
    product_.a = {a, product_.k, 1}, product_.m = rows, product_.bias = bias, product_.out = out;
    kernels::multiply(product_);
  }

 private:
  kernels::Scratch panels_;
  kernels::Product product_{};
};

// The rows of one time.
struct Step {
  int64_t first, count;
};

std::vector<Step> steps_of(const std::vector<int64_t>& counts, bool is_reversed) {
  std::vector<Step> steps;
  int64_t first = 0;
  for (const int64_t count : counts) {
    steps.push_back({std::exchange(first, first + count), count});
  }
  if (is_reversed) {
    std::ranges::reverse(steps);
  }
  return steps;
}

template <typename Body>
FATWOOD_INLINE void for_units(int64_t size, Body body) {
  FATWOOD_VECTORISE
  for (int64_t j = 0; j < size; ++j) {
    body(j);
  }
}

// What the forward pass leaves for the backward pass. Each has a row for each row of the input.
struct Trace {
  Cell cell;
  int64_t size, width;
  float* gates;   // They come as the input's share of their sums, without the bias.
  float* before;  // The state that the row met.
  float* inner;   // An LSTM's memory that the row met, or what a GRU's reset gate multiplies.

  FATWOOD_INLINE void advance(int64_t row, const float* bias, const float* recalled, float* h,
                              float* c, float* out) const {
    const int64_t n = size;
    float *const g = gates + row * width, *const own = inner + row * n,
                 *const old = before + row * n;
    const auto sum = [=](int64_t k) FATWOOD_LAMBDA { return g[k] + bias[k] + recalled[k]; };
    const auto squash = [=](int64_t first, int64_t count) FATWOOD_LAMBDA {
      for_units(count,
                [=](int64_t j) FATWOOD_LAMBDA { g[first + j] = ops::logistic(sum(first + j)); });
    };
    const auto bend = [=](int64_t first) FATWOOD_LAMBDA {
      for_units(n, [=](int64_t j)
                       FATWOOD_LAMBDA { g[first + j] = ops::hyperbolic_tangent(sum(first + j)); });
    };
    const auto set = [=](auto next) FATWOOD_LAMBDA {
      for_units(n, [=](int64_t j) FATWOOD_LAMBDA { old[j] = h[j], out[j] = h[j] = next(j); });
    };
    if (cell == Cell::kLstm) {
      squash(0, 2 * n), bend(2 * n), squash(3 * n, n);
      set([=](int64_t j) FATWOOD_LAMBDA {
        own[j] = c[j];
        c[j] = g[n + j] * c[j] + g[j] * g[2 * n + j];
        return g[3 * n + j] * ops::hyperbolic_tangent(c[j]);
      });
    } else if (cell == Cell::kGru) {
      squash(0, 2 * n);
      set([=](int64_t j) FATWOOD_LAMBDA {
        const int64_t k = 2 * n + j;
        g[k] = ops::hyperbolic_tangent(g[k] + bias[k] + (own[j] = recalled[k]) * g[j]);
        return (h[j] - g[k]) * g[n + j] + g[k];
      });
    } else if (cell == Cell::kTanh) {
      bend(0), set([=](int64_t j) FATWOOD_LAMBDA { return g[j]; });
    } else {
      set([=](int64_t j) FATWOOD_LAMBDA { return g[j] = ops::maximum(sum(j), 0.0f); });
    }
  }

  // `of_h` and `of_c` come as the gradients of the row's new states, and leave as those of its old
  // ones, but for what goes through the product. `given` and `recalled` get those of the two shares
  // of the gates' sums, which differ only for a GRU.
  FATWOOD_INLINE void retreat(int64_t row, const float* seed, float* of_h, float* of_c,
                              float* given, float* recalled) const {
    const int64_t n = size;
    const float *const g = gates + row * width, *const own = inner + row * n;
    const float* const old = before + row * n;
    const auto take = [=](int64_t j) FATWOOD_LAMBDA { return std::exchange(of_h[j], 0) + seed[j]; };
    if (cell == Cell::kLstm) {
      for_units(n, [=](int64_t j) FATWOOD_LAMBDA {
        const float enter = g[j], forget = g[n + j], fresh = g[2 * n + j], leave = g[3 * n + j];
        const float bent = ops::hyperbolic_tangent(forget * own[j] + enter * fresh),
                    slope = take(j);
        const float of_memory = of_c[j] + slope * leave * (1 - bent * bent);
        given[j] = of_memory * fresh * enter * (1 - enter);
        given[n + j] = of_memory * own[j] * forget * (1 - forget);
        given[2 * n + j] = of_memory * enter * (1 - fresh * fresh);
        given[3 * n + j] = slope * bent * leave * (1 - leave);
        of_c[j] = of_memory * forget;
      });
    } else if (cell == Cell::kGru) {
      for_units(n, [=](int64_t j) FATWOOD_LAMBDA {
        const float reset = g[j], keep = g[n + j], fresh = g[2 * n + j], slope = take(j);
        const float of_sum = slope * (1 - keep) * (1 - fresh * fresh);
        recalled[j] = given[j] = of_sum * own[j] * reset * (1 - reset);
        recalled[n + j] = given[n + j] = slope * (old[j] - fresh) * keep * (1 - keep);
        given[2 * n + j] = of_sum, recalled[2 * n + j] = of_sum * reset;
        of_h[j] = slope * keep;
      });
    } else {
      const bool is_tanh = cell == Cell::kTanh;
      for_units(n, [=](int64_t j) FATWOOD_LAMBDA {
        const float slope = take(j);
        given[j] = is_tanh ? slope * (1 - g[j] * g[j]) : g[j] <= 0 ? 0 : slope;
      });
    }
  }
};

struct Direction : torch::autograd::Function<Direction> {
  static variable_list forward(AutogradContext* context, const Tensor& rows, const Tensor& h,
                               const Tensor& c, const Tensor& w, const Tensor& r,
                               const Tensor& w_bias, const Tensor& r_bias, Cell cell,
                               const std::vector<int64_t>& counts, bool is_reversed) {
    const int64_t size = r.size(1), width = r.size(0), count = rows.size(0);
    const Tensor gates = product(rows, w.t()), recalled = h.new_empty({h.size(1), width});
    const Tensor before = h.new_empty({count, size}), inner = h.new_empty({count, size});
    const Tensor output = h.new_empty({count, size}), last_h = h.clone(), last_c = c.clone();
    const Trace trace{cell, size, width, floats(gates), floats(before), floats(inner)};
    const float *const bias = w_bias.const_data_ptr<float>(), *const shares = floats(recalled);
    float *const states = floats(last_h), *const memories = floats(last_c),
                 *const out = floats(output);
    const int64_t memory_size = c.size(2);
    Recurrence recurrence(r.t());
    for (const Step step : steps_of(counts, is_reversed)) {
      const int64_t first = step.first, running = step.count;
      recurrence.multiply(states, running, r_bias.const_data_ptr<float>(), floats(recalled));
      kernels::for_rows(running, 8 * width, [=](int64_t row) FATWOOD_LAMBDA {
        trace.advance(first + row, bias, shares + row * width, states + row * size,
                      memories + row * memory_size, out + (first + row) * size);
      });
    }
    context->save_for_backward({rows, w, r, gates, before, inner});
    context->saved_data = {
        {"cell", static_cast<int64_t>(cell)}, {"counts", counts}, {"is_reversed", is_reversed}};
    return {output, last_h, last_c};
  }

  static variable_list backward(AutogradContext* context, variable_list seeds) {
    const variable_list saved = context->get_saved_variables();
    const Tensor &rows = saved[0], &w = saved[1], &r = saved[2], &before = saved[4];
    const auto cell = static_cast<Cell>(context->saved_data["cell"].toInt());
    const int64_t size = r.size(1), width = r.size(0), memory_size = seeds[2].size(2);
    const Trace trace{cell, size, width, floats(saved[3]), floats(before), floats(saved[5])};
    const Tensor seed = seeds[0].contiguous(), of_h = seeds[1].clone(at::MemoryFormat::Contiguous);
    const Tensor of_c = seeds[2].clone(at::MemoryFormat::Contiguous);
    const Tensor given = seed.new_empty({rows.size(0), width}),
                 through = seed.new_empty(of_h.sizes());
    const Tensor recalled = cell == Cell::kGru ? seed.new_empty(given.sizes()) : given;
    const float *const slopes = seed.const_data_ptr<float>(), *const passed = floats(through);
    float *const states = floats(of_h), *const memories = floats(of_c);
    float *const inputs = floats(given), *const shares = floats(recalled);
    Recurrence recurrence(r);
    const bool is_reversed = context->saved_data["is_reversed"].toBool();
    for (const Step step : steps_of(context->saved_data["counts"].toIntVector(), !is_reversed)) {
      const int64_t first = step.first, running = step.count;
      kernels::for_rows(running, 4 * width, [=](int64_t row) FATWOOD_LAMBDA {
        const int64_t line = first + row;
        trace.retreat(line, slopes + line * size, states + row * size, memories + row * memory_size,
                      inputs + line * width, shares + line * width);
      });
      recurrence.multiply(shares + first * width, running, nullptr, floats(through));
      std::transform(states, states + running * size, passed, states, std::plus());
    }
    const auto wanted = [&](size_t index, auto make) -> Tensor {
      return context->needs_input_grad(index) ? make() : Tensor();
    };
    const Tensor of_bias = wanted(5, [&] { return given.sum(0); });
    return {
        wanted(0, [&] { return product(given, w); }),
        of_h,
        of_c,
        wanted(3, [&] { return product(given.t(), rows); }),
        wanted(4, [&] { return product(recalled.t(), before); }),
        of_bias,
        wanted(6,
               [&] { return cell != Cell::kGru && of_bias.defined() ? of_bias : recalled.sum(0); }),
        {},
        {},
        {}};
  }
};

}  // namespace

std::vector<Tensor> run_with_gradients(const FloatLayer& layer, const Tensor& input,
                                       const Tensor& h, const Tensor& c) {
  const std::vector<int64_t> counts = layer.checked_counts(input, h, c);
  const Tensor rows = input.flatten(0, -2);
  const Tensor memory = c.defined() ? c : h.new_empty({h.size(0), h.size(1), 0});
  std::vector<Tensor> parts[3];
  for (int64_t d = 0; d < h.size(0); ++d) {
    const FloatLayer::Direction& own = layer.directions[d];
    const auto share = [&](const Tensor& states) {
      return h.size(0) > 1 ? states.narrow(0, d, 1) : states;
    };
    const auto bias = [&](const Tensor& given) {
      return given.defined() ? given.contiguous() : h.new_zeros(own.r.size(0));
    };
    const variable_list results =
        Direction::apply(rows, share(h), share(memory), own.w, own.r.resolve_neg(),
                         bias(own.w_bias), bias(own.r_bias), layer.cell, counts, own.is_reversed);
    for (size_t i = 0; i < results.size(); ++i) {
      parts[i].push_back(results[i]);
    }
  }
  const auto joined = [&](size_t i, int64_t dim) {
    return parts[i].size() > 1 ? at::cat(parts[i], dim) : parts[i][0];
  };
  return {joined(0, 1).unflatten(0, input.sizes().slice(0, input.dim() - 1)), joined(1, 0),
          joined(2, 0)};
}

}  // namespace fatwood::operators
