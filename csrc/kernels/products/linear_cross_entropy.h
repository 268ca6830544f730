// A linear layer, its cross-entropy and their gradients, a block of rows at a time. A block's
// logits turn into their own gradients, which two more products use at once, so none is computed
// twice.
#pragma once

#include "csrc/kernels/kernel.h"

namespace fatwood::kernels {

// The layer's products, with row-major floats.
class LastLayer {
 public:
  struct Block {
    const float* features;
    float* slopes;  // The logits' gradient, which may be overwritten.
    int64_t rows;
    float* of_input;   // Null if it is not wanted, and otherwise `features` itself.
    float* of_weight;  // Null if it is not wanted.
    bool is_first, by_class;
  };

  LastLayer(int64_t inputs, int64_t outputs) : width(inputs), classes(outputs) {}

  virtual void forward(const float* x, int64_t rows, const float* bias, float* logits) const = 0;
  virtual void backward(const Block& block) const = 0;

  const int64_t width, classes;

 protected:
  ~LastLayer() = default;
};

// The arguments are those of fatwood::linear_cross_entropy. It does not read the weight.
bool linear_cross_entropy(Call& call, const LastLayer& layer);

}  // namespace fatwood::kernels
