#include <cstring>
#include <span>

#include "csrc/kernels/rows.h"

namespace fatwood::kernels {
namespace {

// Empty unless all of them name a row.
std::span<const int64_t> indices_of(const at::Tensor* indices, int64_t rows) {
  if (!indices) {
    return {};
  }
  const std::span all(static_cast<const int64_t*>(indices->const_data_ptr()), indices->numel());
  const auto is_row = [&](int64_t index) { return index >= 0 && index < rows; };
  return std::ranges::all_of(all, is_row) ? all : all.first(0);
}

}  // namespace

bool embedding(Arguments arguments, Results& results) {
  const at::Tensor *weight = dense_of(arguments[0]), *given = dense_of(arguments[1], at::kLong);
  const auto indices = indices_of(given, weight && weight->dim() == 2 ? weight->size(0) : 0);
  if (indices.empty()) {
    return false;
  }
  const int64_t width = weight->size(1);
  at::DimVector sizes(given->sizes());
  sizes.push_back(width);
  const float* const table = floats_of(*weight);
  float* const out = results.floats(0, sizes);
  for_rows(indices.size(), width / 2, [=](int64_t i) FATWOOD_LAMBDA {
    std::memcpy(out + i * width, table + indices[i] * width, width * sizeof(float));
  });
  return true;
}

// Each thread owns some rows of the result, so the order of the sums does not depend on them.
bool embedding_backward(Arguments arguments, Results& results) {
  const at::Tensor *gradient = dense_of(arguments[0]), *given = dense_of(arguments[1], at::kLong);
  const int64_t rows = arguments[2].toInt(), padding = arguments[3].toInt();
  const auto indices = indices_of(given, rows);
  if (indices.empty() || !gradient || gradient->dim() == 0 || arguments[4].toBool() ||
      gradient->numel() / gradient->size(-1) != std::ssize(indices)) {
    return false;
  }
  const int64_t width = gradient->size(-1);
  const float* const gradients = floats_of(*gradient);
  float* const out = results.floats(0, {rows, width});
  for_ranges(rows, width / 2, [=](int64_t begin, int64_t end) FATWOOD_LAMBDA {
    std::memset(out + begin * width, 0, (end - begin) * width * sizeof(float));
    for (size_t i = 0; i < indices.size(); ++i) {
      if (const int64_t row = indices[i]; row >= begin && row < end && row != padding) {
        FATWOOD_VECTORISE
        for (int64_t j = 0; j < width; ++j) {
          out[row * width + j] += gradients[i * width + j];
        }
      }
    }
  });
  return true;
}

}  // namespace fatwood::kernels
