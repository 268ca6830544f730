// The ops of linear layers and embeddings whose weights are quantised.
#include "csrc/base/copy.h"
#include "csrc/base/threads.h"
#include "csrc/kernels/layers/indices.h"
#include "csrc/kernels/products/linear_cross_entropy.h"
#include "csrc/kernels/quantized/arguments.h"
#include "csrc/kernels/registry.h"

namespace fatwood::kernels::quantized {
namespace {

Tensor rows_of(const Tensor& input, int64_t columns, Type type) {
  FATWOOD_CHECK_VALUE(input.dim() == 2 && input.size(1) == columns && input.type() == type,
                      "The input must be a matrix of ", type, " with ", columns,
                      " columns, and is ", describe(input), ".");
  return contiguous(input);
}

bool product(Call& call) {
  const Weight weight(call[1], call[2]);
  const Tensor input = rows_of(call[0].tensor(), weight.columns, Type::kFloat32);
  const Bias bias(call[3], weight);
  float* const out = call.floats(0, {input.size(0), weight.rows});
  multiply({input.data<float>(), input.size(0), out, call.epilogue()}, weight, bias.data,
           call[4].boolean());
  return true;
}

bool product_back(Call& call) {
  const Weight weight(call[1], call[2]);
  const Tensor input = rows_of(call[0].tensor(), weight.rows, Type::kFloat32);
  float* const out = call.floats(0, {input.size(0), weight.columns});
  multiply_back({input.data<float>(), input.size(0), out, call.epilogue()}, weight);
  return true;
}

bool exact_product(Call& call) {
  const Weight weight(call[1], call[2], false);
  const Zero zero(call[0].tensor(), call[3].optional_tensor());
  const Tensor input = rows_of(call[0].tensor(), weight.columns, call[0].tensor().type());
  auto* const out =
      call.make(0, {input.size(0), weight.rows}, Type::kInt32).mutable_data<int32_t>();
  multiply_exactly({input.data<uint8_t>(), input.size(0), out, call.epilogue()}, zero, weight);
  return true;
}

bool embedding(Call& call) {
  const Weight weight(call[1], call[2]);
  const Tensor indices = checked_indices(call, call[0].tensor(), weight.rows);
  if (!indices.defined()) {
    return false;
  }
  Sizes sizes(indices.sizes());
  sizes.push_back(weight.columns);
  float* const out = call.floats(0, sizes);
  share(indices.numel(), grain(16 * weight.columns),
        [&](int64_t i) { weight.read_row(indices.data<int64_t>()[i], out + i * weight.columns); });
  return true;
}

struct Head final : LastLayer {
  explicit Head(const Weight& given) : LastLayer(given.columns, given.rows), weight(given) {}

  void forward(const float* x, int64_t rows, const float* bias, float* logits) const override {
    multiply({x, rows, logits}, weight, bias, true);
  }

  void backward(const Block& block) const override {
    FATWOOD_CHECK_VALUE(!block.of_weight, "A quantised weight has no gradient.");
    block.of_input ? multiply_back({block.slopes, block.rows, block.of_input}, weight) : void();
  }

  const Weight& weight;
};

bool cross_entropy(Call& call) {
  const Weight weight(call[1], call[9]);
  return linear_cross_entropy(call, Head(weight));
}

const Registration rows{
    {"fatwood::quantized_mm", 5, kParts, product, Rank::kFirst},
    {"fatwood::quantized_transposed_mm", 3, kParts, product_back, Rank::kFirst},
    {"fatwood::integer_mm", 4, kExactParts, exact_product, Rank::kFirst},
    {"fatwood::quantized_embedding", 3, kParts | kIndices, embedding, Rank::kFirst},
    {"fatwood::quantized_cross_entropy", 10, kParts | kIndices, cross_entropy, Rank::kFirst},
};

}  // namespace
}  // namespace fatwood::kernels::quantized
