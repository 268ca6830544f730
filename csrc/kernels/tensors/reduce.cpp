// Sums and means over neighbouring dimensions.
#include <bit>

#include "csrc/kernels/rows.h"

namespace fatwood::kernels {
namespace {

// Torch splits one longer row than this between threads, and we do not.
constexpr int64_t kLongestRow = 1 << 18;

// A bit for each dimension that is reduced. None if the list is wrong.
uint64_t mask_of(const c10::IValue& dims, int64_t rank) {
  if (dims.isNone() || dims.toListRef().empty()) {
    return (uint64_t{1} << rank) - 1;
  }
  uint64_t mask = 0;
  for (const c10::IValue& each : dims.toListRef()) {
    const int64_t dim = each.toInt() + (each.toInt() < 0 ? rank : 0);
    if (dim < 0 || dim >= rank || mask >> dim & 1) {
      return 0;
    }
    mask |= uint64_t{1} << dim;
  }
  return mask;
}

// The overloads are (self, dtype) and (self, dim, keepdim, dtype).
bool reduce(Arguments arguments, Results& results, bool averages) {
  const at::Tensor* input = dense_of(arguments[0]);
  const bool has_dims = arguments.size() == 4;
  if (!input || input->dim() > 32 || !arguments.back().isNone()) {
    return false;
  }
  const uint64_t mask = mask_of(has_dims ? arguments[1] : c10::IValue(), input->dim());
  if (!mask || !std::has_single_bit((mask >> std::countr_zero(mask)) + 1)) {
    return false;
  }
  int64_t outer = 1, length = 1, inner = 1;
  at::DimVector sizes;
  for (int64_t dim = 0; dim < input->dim(); ++dim) {
    const bool is_reduced = mask >> dim & 1;
    (is_reduced ? length : mask >> dim ? outer : inner) *= input->size(dim);
    if (!is_reduced || (has_dims && arguments[2].toBool())) {
      sizes.push_back(is_reduced ? 1 : input->size(dim));
    }
  }
  if (length > kLongestRow) {
    return false;
  }

  const double scale = averages ? 1.0 / length : 1;
  const float* const x = floats_of(*input);
  float* const out = results.floats(0, sizes);
  if (inner == 1) {
    for_rows(outer, length / 2, [=](int64_t row) FATWOOD_LAMBDA {
      const auto term = [=](int64_t i) FATWOOD_LAMBDA { return x[row * length + i]; };
      out[row] = static_cast<float>(sum_of(length, term) * scale);
    });
    return true;
  }
  for_ranges(outer * inner, length / 2, [=](int64_t begin, int64_t end) FATWOOD_LAMBDA {
    for (int64_t block = begin / inner; block * inner < end; ++block) {
      const int64_t first = block * inner;
      sum_columns(length, std::max<int64_t>(begin - first, 0), std::min(end - first, inner), scale,
                  out + first, [=](int64_t row, int64_t j) FATWOOD_LAMBDA {
                    return x[first * length + row * inner + j];
                  });
    }
  });
  return true;
}

}  // namespace

bool sum(Arguments arguments, Results& results) { return reduce(arguments, results, false); }
bool mean(Arguments arguments, Results& results) { return reduce(arguments, results, true); }

}  // namespace fatwood::kernels
