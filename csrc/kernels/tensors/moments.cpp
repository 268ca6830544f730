// Variances and vector norms. Their sums are taken in double.
#include <cmath>

#include "csrc/base/copy.h"
#include "csrc/kernels/registry.h"
#include "csrc/kernels/rows.h"
#include "csrc/kernels/tensors/promotion.h"
#include "csrc/kernels/tensors/reduction.h"

namespace fatwood::kernels {
namespace {

// The sum of the distances from `centre`, or of their squares.
template <bool kSquares>
struct Moment {
  template <int, typename T>
  FATWOOD_INLINE static void run(const T* row, int64_t length, double centre, double* out) {
    double sum = 0;
    FATWOOD_VECTORISE
    for (int64_t i = 0; i < length; ++i) {
      const double distance = row[i] - centre;
      sum += kSquares ? distance * distance : distance;
    }
    *out = sum;
  }
};

template <bool kSquares, typename T>
double moment(const T* row, int64_t length, double centre) {
  double sum;
  if constexpr (std::is_same_v<T, float>) {
    ops::vectorised<Moment<kSquares>>(row, length, centre, &sum);
  } else {
    Moment<kSquares>::template run<1>(row, length, centre, &sum);
  }
  return sum;
}

// Calls `visit(row's index, row's first element)`, with floats or doubles.
template <typename Visit>
void for_real_rows(const Reduction& reduction, const Tensor& input, Visit visit) {
  const Tensor rows = reduction.rows_of(input, wide_type(input.type()));
  rows.type() == Type::kFloat32 ? reduction.for_each_row<float>(rows, visit)
                                : reduction.for_each_row<double>(rows, visit);
}

// (self, dim, correction, keepdim)
void give_spread(Call& call, bool takes_root, bool gives_mean) {
  const Tensor& input = call[0].tensor();
  const Reduction reduction(input, call[1], call[3].boolean());
  const int64_t length = reduction.length;
  const double correction = call[2].is_none() ? 1 : call[2].real();
  // No elements have no variance, even with a negative correction.
  const double freedom = length ? std::max(length - correction, 0.0) : 0;
  const Tensor spreads = empty({reduction.count}, Type::kFloat64);
  const Tensor means = empty({reduction.count}, Type::kFloat64);
  double *const spread = spreads.mutable_data<double>(), *const mean = means.mutable_data<double>();
  for_real_rows(reduction, input, [=](int64_t row, const auto* elements) {
    // Measured from an element, a constant row has exactly that mean, and no variance.
    const double origin = length && std::isfinite(*elements) ? *elements : 0;
    mean[row] = origin + moment<false>(elements, length, origin) / length;
    const double variance = moment<true>(elements, length, mean[row]) / freedom;
    spread[row] = takes_root ? std::sqrt(variance) : variance;
  });
  reduction.give(call, 0, spreads, input.type());
  if (gives_mean) {
    reduction.give(call, 1, means, input.type());
  }
}

template <bool kTakesRoot, bool kGivesMean>
bool spread(Call& call) {
  give_spread(call, kTakesRoot, kGivesMean);
  return true;
}

template <typename T>
double norm_of(const T* row, int64_t length, double order) {
  if (order == 2) {
    return std::sqrt(moment<true>(row, length, 0));
  }
  double total = order == -INFINITY ? INFINITY : 0;
#pragma GCC unroll 1
  for (int64_t i = 0; i < length; ++i) {
    const double size = std::abs(row[i]);
    total = order == INFINITY    ? ops::maximum(total, size)
            : order == -INFINITY ? ops::minimum(total, size)
            : order == 0         ? total + (size != 0)
                                 : total + (order == 1 ? size : std::pow(size, order));
  }
  return order == 0 || std::isinf(order) ? total : std::pow(total, 1 / order);
}

// The call's second argument is the order, and its last the type.
void give_norm(Call& call, size_t index, const Tensor& input, const Reduction& reduction) {
  const double order = call[1].real();
  const Type type = type_or(call.arguments().back(), input.type());
  FATWOOD_CHECK_TYPE(kFloats.has(type), "A norm cannot have the type ", type, ".");
  FATWOOD_CHECK(reduction.length > 0 || (order >= 0 && order < INFINITY),
                "No elements have no norm of order ", order, ".");
  const Tensor norms = empty({reduction.count}, Type::kFloat64);
  double* const out = norms.mutable_data<double>();
  for_real_rows(reduction, input, [&](int64_t row, const auto* elements) {
    out[row] = norm_of(elements, reduction.length, order);
  });
  reduction.give(call, index, norms, type);
}

bool vector_norm(Call& call) {
  const Tensor& input = call[0].tensor();
  give_norm(call, 0, input, Reduction(input, call[2], call[3].boolean()));
  return true;
}

bool norm_of_each(Call& call) {
  const std::span<const Argument> inputs = call[0].items();
  FATWOOD_CHECK(inputs.size() == call.result_count(), "There are ", inputs.size(),
                " tensors, and the program expects ", call.result_count(), " norms.");
  for (size_t i = 0; i < inputs.size(); ++i) {
    give_norm(call, i, inputs[i].tensor(), Reduction(inputs[i].tensor(), {}, false));
  }
  return true;
}

const Registration rows{
    {"aten::var.correction", 4, kFloats, spread<false, false>},
    {"aten::var_mean.correction", 4, kFloats, spread<false, true>},
    {"aten::std.correction", 4, kFloats, spread<true, false>},
    {"aten::std_mean.correction", 4, kFloats, spread<true, true>},
    {"aten::linalg_vector_norm", 5, kFloats, vector_norm},
    {"aten::_foreach_norm.Scalar", 3, kFloats, norm_of_each},
};

}  // namespace
}  // namespace fatwood::kernels
