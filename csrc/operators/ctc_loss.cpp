// fatwood::ctc_loss: torch's, before its reduction. The sizes of what its backward pass needs, and
// whether cuDNN takes it, depend on the lengths' values.
#include <ATen/core/Reduction.h>
#include <ATen/ops/ctc_loss.h>

#include "csrc/operators/tape.h"

namespace fatwood::operators {
namespace {

Tensors ctc_loss(Arguments arguments) {
  return {at::ctc_loss(arguments[0].toTensor(), arguments[1].toTensor(), arguments[2].toTensor(),
                       arguments[3].toTensor(), arguments[4].toInt(), at::Reduction::None,
                       arguments[5].toBool())};
}

}  // namespace

TORCH_LIBRARY_FRAGMENT(fatwood, m) {
  define_taped(m, "ctc_loss",
               "Tensor log_probs, Tensor targets, Tensor input_lengths, Tensor target_lengths, "
               "int blank, bool zero_infinity",
               "Tensor losses", ctc_loss);
}

}  // namespace fatwood::operators
