#include "csrc/libtorch/linear_cross_entropy.h"

#include <ATen/core/Reduction.h>
#include <ATen/ops/_log_softmax_backward_data.h>
#include <ATen/ops/nll_loss_backward.h>
#include <ATen/ops/nll_loss_forward.h>
#include <torch/library.h>

namespace fatwood::libtorch {

using at::Tensor;

std::tuple<Tensor, Tensor, Tensor, Tensor, Tensor> linear_cross_entropy(
    const Tensor& input, const Tensor& weight, const std::optional<Tensor>& bias,
    const Tensor& target, bool is_mean, int64_t ignored, bool by_class, int64_t most_rows,
    std::array<bool, 3> mask) {
  TORCH_CHECK_VALUE(most_rows > 0 && target.dim() == 1 && input.size(0) == target.size(0),
                    "An input of ", input.sizes(), " cannot have the target ", target.sizes(),
                    ", in blocks of ", most_rows, " rows.");
  const int64_t rows = input.size(0), classes = weight.size(1);
  Tensor loss = input.new_zeros({}, at::kFloat);
  const Tensor of_input = mask[0] ? loss.new_empty(input.sizes()) : Tensor();
  const Tensor of_weight =
      mask[1] ? loss.new_zeros((by_class ? weight.t() : weight).sizes()) : Tensor();
  const Tensor of_bias = mask[2] ? loss.new_zeros({classes}) : Tensor();
  const Tensor divisor = is_mean ? target.ne(ignored).sum().to(at::kFloat) : loss.new_ones({});
  const Tensor scale = divisor.reciprocal();
  for (int64_t first = 0; first < rows; first += most_rows) {
    const int64_t count = std::min(most_rows, rows - first);
    const Tensor x = input.narrow(0, first, count), labels = target.narrow(0, first, count);
    const Tensor scores = (bias ? bias->addmm(x, weight) : x.mm(weight)).log_softmax(1, at::kFloat);
    const auto [part, counted] =
        at::nll_loss_forward(scores, labels, {}, at::Reduction::Sum, ignored);
    loss.add_(part);
    const Tensor slopes =
        at::_log_softmax_backward_data(
            at::nll_loss_backward(scale, scores, labels, {}, at::Reduction::Sum, ignored, counted),
            scores, 1, at::kFloat)
            .to(input.scalar_type());
    if (mask[0]) {
      of_input.narrow(0, first, count).copy_(slopes.mm(weight.t()));
    }
    if (mask[1]) {
      const auto [left, right] = by_class ? std::pair(slopes, x) : std::pair(x, slopes);
      x.dtype() == at::kFloat ? of_weight.addmm_(left.t(), right)
                              : of_weight.add_(left.t().mm(right));
    }
    if (mask[2]) {
      of_bias.add_(slopes.sum(0, false, at::kFloat));
    }
  }
  return {loss.div_(divisor), of_input, of_weight, of_bias,
          loss.new_empty({std::min(rows, most_rows), classes})};
}

TORCH_LIBRARY_FRAGMENT(fatwood, m) {
  m.def(
      "linear_cross_entropy(Tensor input, Tensor weight, Tensor? bias, Tensor target, bool mean, "
      "int ignore_index, bool by_class, int block_rows, bool[3] output_mask) -> "
      "(Tensor, Tensor, Tensor, Tensor, Tensor)",
      &linear_cross_entropy);
}

}  // namespace fatwood::libtorch
