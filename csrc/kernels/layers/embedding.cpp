#include <cstring>

#include "csrc/base/copy.h"
#include "csrc/kernels/layers/indices.h"
#include "csrc/kernels/layers/loops.h"
#include "csrc/kernels/layers/staging.h"
#include "csrc/kernels/registry.h"

namespace fatwood::kernels {
namespace {

bool embedding(Call& call) {
  const Tensor &weight = call[0].tensor(), &given = call[1].tensor();
  if (weight.dim() != 2) {
    return call.refuse("An embedding's weight must be a matrix, not ", describe(weight), ".");
  }
  if (is_better_declined(call)) {
    return false;
  }
  const Tensor checked = checked_indices(call, given, weight.size(0));
  if (!checked.defined()) {
    return false;
  }
  Sizes sizes(given.sizes());
  sizes.push_back(weight.size(1));
  const Tensor& result = call.make(0, sizes, weight.type());
  if (result.numel() == 0) {
    return true;
  }
  const Tensor table = weight.stride(1) == 1 ? weight : contiguous(weight);
  const int64_t bytes = bytes_of(table.type());
  const int64_t length = table.size(1) * bytes, step = table.stride(0) * bytes;
  const char* const from = table.data<char>();
  const int64_t* const indices = checked.data<int64_t>();
  char* const out = result.mutable_data<char>();
  parallel_for(0, checked.numel(), grain(length / 8), [=](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) {
      std::memcpy(out + i * length, from + indices[i] * step, length);
    }
  });
  return true;
}

// Each thread owns some rows of the result, so the order of the sums does not depend on them.
template <typename T>
void accumulate(std::span<const int64_t> indices, int64_t rows, int64_t width, int64_t padding,
                const int64_t* counts, const T* gradients, T* out) {
  for_ranges_in<T>(rows, width / 2, [=](int64_t begin, int64_t end) FATWOOD_LAMBDA {
    std::memset(out + begin * width, 0, (end - begin) * width * sizeof(T));
    for (size_t i = 0; i < indices.size(); ++i) {
      if (const int64_t row = indices[i]; row >= begin && row < end && row != padding) {
        const T scale = counts ? T(1) / counts[row] : 1;
        FATWOOD_VECTORISE
        for (int64_t j = 0; j < width; ++j) {
          out[row * width + j] += gradients[i * width + j] * scale;
        }
      }
    }
  });
}

bool embedding_backward(Call& call) {
  const Tensor &gradient = call[0].tensor(), &given = call[1].tensor();
  const int64_t rows = call[2].integer(), padding = call[3].integer();
  const bool by_frequency = call[4].boolean();
  const int64_t width = gradient.dim() > 0 ? gradient.size(-1) : 0;
  if (!kFloats.has(gradient.type()) || gradient.dim() == 0 || rows < 0 ||
      (width > 0 && gradient.numel() / width != given.numel())) {
    return call.refuse("An embedding of ", rows, " rows at ", describe(given),
                       " cannot have the gradient ", describe(gradient), ".");
  }
  if (is_better_declined(call) || (call.may_decline() && by_frequency)) {
    return false;
  }
  const Tensor checked = checked_indices(call, given, rows);
  if (!checked.defined()) {
    return false;
  }
  const std::span indices(checked.data<int64_t>(), checked.numel());
  Staging staging(call, gradient.type());
  const auto g = staging.read(&gradient), out = staging.write(0, {rows, width}, gradient.type());
  if (rows == 0 || width == 0) {
    return true;
  }
  std::vector<int64_t> counts(by_frequency ? rows : 0);
  for (const int64_t row : indices.first(by_frequency ? indices.size() : 0)) {
    ++counts[row];
  }
  const int64_t* const divisors = by_frequency ? counts.data() : nullptr;
  staging.is_double() ? accumulate<double>(indices, rows, width, padding, divisors, g, out)
                      : accumulate<float>(indices, rows, width, padding, divisors, g, out);
  return staging.finish();
}

const Registration rows{
    {"aten::embedding", 5, kComputed, embedding, Rank::kFirst},
    {"aten::embedding_dense_backward", 5, kFloats | kIndices, embedding_backward, Rank::kFirst},
};

}  // namespace
}  // namespace fatwood::kernels
