#include "csrc/base/copy.h"
#include "csrc/kernels/layers/formats.h"
#include "csrc/kernels/layers/loops.h"
#include "csrc/kernels/layers/staging.h"
#include "csrc/kernels/registry.h"

namespace fatwood::kernels {
namespace {

using ops::exponential;

constexpr int64_t kExponentialCost = 8;

// kSafe gives zeros, and not NaN, where every element is minus infinity.
enum class Kind { kPlain, kSafe, kLog };

template <typename T, bool kLog>
void forward_rows(int64_t rows, int64_t width, bool is_safe, const T* inputs, T* outputs) {
  for_rows_in<T>(rows, width * kExponentialCost, [=](int64_t row) FATWOOD_LAMBDA {
    const T* const x = inputs + row * width;
    T* const y = outputs + row * width;
    const T top = largest(x, width);
    if (!kLog && is_safe && top == -INFINITY &&
        std::all_of(x, x + width, [](T value) { return value == -INFINITY; })) {
      std::fill_n(y, width, 0);
      return;
    }
    const auto total = static_cast<T>(sum_in<T>(width, [=](int64_t i) FATWOOD_LAMBDA {
      const T power = exponential(x[i] - top);
      return kLog ? power : y[i] = power;
    }));
    const T adjustment = kLog ? std::log(total) : 1 / total;
    FATWOOD_VECTORISE
    for (int64_t i = 0; i < width; ++i) {
      y[i] = kLog ? x[i] - top - adjustment : y[i] * adjustment;
    }
  });
}

template <typename T, bool kLog>
void backward_rows(int64_t rows, int64_t width, const T* gradients, const T* outputs, T* all) {
  for_rows_in<T>(rows, width * kExponentialCost, [=](int64_t row) FATWOOD_LAMBDA {
    const T *const g = gradients + row * width, *const y = outputs + row * width;
    const auto total = static_cast<T>(
        sum_in<T>(width, [=](int64_t i) FATWOOD_LAMBDA { return kLog ? g[i] : g[i] * y[i]; }));
    FATWOOD_VECTORISE
    for (int64_t i = 0; i < width; ++i) {
      all[row * width + i] = kLog ? g[i] - exponential(y[i]) * total : (g[i] - total) * y[i];
    }
  });
}

// Over a dimension that is not the last, neighbouring columns share a vector.
constexpr int64_t kColumns = 128;

// Calls `body(offset, count)` for each strip of at most kColumns columns.
template <typename T, typename Body>
void for_strips(Factors shape, const Body& body) {
  const int64_t strips = (shape.inner + kColumns - 1) / kColumns;
  const int64_t cost = shape.middle * std::min(shape.inner, kColumns) * kExponentialCost;
  for_rows_in<T>(shape.outer * strips, cost, [=](int64_t strip) FATWOOD_LAMBDA {
    const int64_t first = strip % strips * kColumns;
    body(strip / strips * shape.middle * shape.inner + first,
         std::min(kColumns, shape.inner - first));
  });
}

// Calls `body(place, column)` for each element of a strip.
template <typename Body>
FATWOOD_INLINE void for_strip(Factors shape, int64_t offset, int64_t count, Body body) {
  for (int64_t row = 0; row < shape.middle; ++row) {
    FATWOOD_VECTORISE_SHORT
    for (int64_t column = 0; column < count; ++column) {
      body(offset + row * shape.inner + column, column);
    }
  }
}

template <typename T>
void forward(Factors shape, Kind kind, const T* x, T* y) {
  if (shape.inner == 1) {
    return (kind == Kind::kLog
                ? forward_rows<T, true>
                : forward_rows<T, false>)(shape.outer, shape.middle, kind == Kind::kSafe, x, y);
  }
  for_strips<T>(shape, [=](int64_t offset, int64_t count) FATWOOD_LAMBDA {
    T tops[kColumns], adjustments[kColumns];
    double totals[kColumns] = {};
    std::copy_n(x + offset, count, tops);
    for_strip(shape, offset, count, [&](int64_t i, int64_t column) FATWOOD_LAMBDA {
      tops[column] = ops::maximum(tops[column], x[i]);
    });
    for_strip(shape, offset, count, [&](int64_t i, int64_t column) FATWOOD_LAMBDA {
      totals[column] += y[i] = exponential(x[i] - tops[column]);
    });
    FATWOOD_VECTORISE_SHORT
    for (int64_t column = 0; column < count; ++column) {
      const auto total = static_cast<T>(totals[column]);
      adjustments[column] = kind == Kind::kLog ? ops::logarithm(total) : 1 / total;
    }
    for_strip(shape, offset, count, [&](int64_t i, int64_t column) FATWOOD_LAMBDA {
      const T top = tops[column], adjustment = adjustments[column];
      const T logarithm = x[i] - top - adjustment, share = y[i] * adjustment;
      y[i] = kind == Kind::kLog ? logarithm : kind == Kind::kSafe && top == -INFINITY ? 0 : share;
    });
  });
}

template <typename T>
void backward(Factors shape, bool is_log, const T* g, const T* y, T* out) {
  if (shape.inner == 1) {
    return (is_log ? backward_rows<T, true> : backward_rows<T, false>)(shape.outer, shape.middle, g,
                                                                       y, out);
  }
  for_strips<T>(shape, [=](int64_t offset, int64_t count) FATWOOD_LAMBDA {
    double totals[kColumns] = {};
    for_strip(shape, offset, count, [&](int64_t i, int64_t column) FATWOOD_LAMBDA {
      totals[column] += is_log ? g[i] : g[i] * y[i];
    });
    for_strip(shape, offset, count, [&](int64_t i, int64_t column) FATWOOD_LAMBDA {
      const auto total = static_cast<T>(totals[column]);
      out[i] = is_log ? g[i] - exponential(y[i]) * total : (g[i] - total) * y[i];
    });
  });
}

bool declines(const Call& call, const Tensor& tensor, int64_t dim) {
  return call.may_decline() &&
         (tensor.dim() == 0 || (dim != -1 && dim != tensor.dim() - 1) || is_better_declined(call));
}

Factors around(const Tensor& tensor, int64_t dim) {
  const size_t index = dimension_of(dim, tensor.dim());
  return {tensor.sizes(), index, index + 1};
}

bool run_forward(Call& call, const Tensor& input, Kind kind) {
  if (declines(call, input, call[1].integer())) {
    return false;
  }
  const Factors shape = around(input, call[1].integer());
  Staging staging(call, input.type());
  const auto x = staging.read(&input), y = staging.write(0, input.sizes(), input.type());
  if (input.numel() > 0) {
    staging.is_double() ? forward<double>(shape, kind, x, y) : forward<float>(shape, kind, x, y);
  }
  return staging.finish();
}

template <Kind kKind>
bool softmax(Call& call) {
  return call[2].boolean() ? call.refuse("On the CPU, softmax cannot have half_to_float.")
                           : run_forward(call, call[0].tensor(), kKind);
}

bool safe_softmax(Call& call) {
  const Tensor& input = call[0].tensor();
  const Type type = call[2].is_none() ? input.type() : call[2].type();
  return kFloats.has(type) ? run_forward(call, contiguous(input, type), Kind::kSafe)
                           : call.refuse<TypeError>("Softmax cannot give ", type, ".");
}

bool run_backward(Call& call, bool is_log) {
  const Tensor &gradient = call[0].tensor(), &output = call[1].tensor();
  const Type type = output.type();
  if (gradient.sizes() != output.sizes() || gradient.type() != type) {
    return call.refuse("A softmax that gave ", describe(output), " cannot have the gradient ",
                       describe(gradient), ".");
  }
  if (declines(call, output, call[2].integer()) || (call.may_decline() && call[3].type() != type)) {
    return false;
  }
  const Factors shape = around(output, call[2].integer());
  Staging staging(call, type);
  const auto g = staging.read(&gradient), y = staging.read(&output);
  const auto out = staging.write(0, output.sizes(), type);
  if (output.numel() > 0) {
    staging.is_double() ? backward<double>(shape, is_log, g, y, out)
                        : backward<float>(shape, is_log, g, y, out);
  }
  return staging.finish();
}

bool softmax_backward(Call& call) { return run_backward(call, false); }
bool log_softmax_backward(Call& call) { return run_backward(call, true); }

const Registration rows{
    {"aten::_softmax", 3, kFloats, softmax<Kind::kPlain>, Rank::kFirst},
    {"aten::_log_softmax", 3, kFloats, softmax<Kind::kLog>, Rank::kFirst},
    {"aten::_safe_softmax", 3, kComputed, safe_softmax},
    {"aten::_softmax_backward_data", 4, kFloats, softmax_backward, Rank::kFirst},
    {"aten::_log_softmax_backward_data", 4, kFloats, log_softmax_backward, Rank::kFirst},
};

}  // namespace
}  // namespace fatwood::kernels
