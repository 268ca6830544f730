// The usual recurrent layers in float32 on the CPU, with no backward pass. A step is one product
// and one loop, where torch's own layers make a tensor for each of a dozen ops.
#pragma once

#include <ATen/core/Tensor.h>

#include <vector>

namespace fatwood::operators {

struct FloatLayer {
  enum class Cell { kTanh, kRelu, kGru, kGruThatResetsFirst, kLstm };

  struct Direction {
    at::Tensor w, r, w_bias, r_bias;  // The biases may be undefined.
    bool is_reversed;
  };

  Cell cell;
  bool has_onnx_gates;  // Their order differs from torch's.
  std::vector<Direction> directions;

  // At most one is defined: `batch_sizes` for a packed input, or each padded sequence's length.
  at::Tensor batch_sizes, lengths;

  static bool takes(const at::Tensor& input, const at::Tensor& h);

  int64_t gate_count() const {
    return cell == Cell::kLstm ? 4 : cell == Cell::kTanh || cell == Cell::kRelu ? 1 : 3;
  }

  // How many rows of the input each step has. It throws unless all the shapes fit.
  std::vector<int64_t> checked_counts(const at::Tensor& input, const at::Tensor& h,
                                      const at::Tensor& c) const;

  // The output and the two last states, as fatwood::recurrent returns them.
  std::vector<at::Tensor> run(const at::Tensor& input, const at::Tensor& h,
                              const at::Tensor& c) const;
};

// out = a b, by the quicker of our product and torch's.
void multiply(const at::Tensor& a, const at::Tensor& b, at::Tensor& out);

}  // namespace fatwood::operators
