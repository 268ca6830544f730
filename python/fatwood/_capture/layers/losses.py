"""Losses whose C++ reads a tensor's values, or has no rule for its results' shapes."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from fatwood._capture.layers import packing, precision
from fatwood._capture.layers.taped import Taped
from fatwood._internals import eager

_MEAN, _SUM = eager.reduction_number("mean"), eager.reduction_number("sum")

_ctc = Taped("ctc_loss", lambda log_probs, *_: [log_probs.new_empty(log_probs.size(1))])


def _lengths(given: Tensor | Sequence[Any]) -> Tensor:
    if not isinstance(given, Tensor):
        given = packing.lengths_from([given] if isinstance(given, int | torch.SymInt) else given)
    return given.reshape(-1)


def _ctc_loss(
    log_probs: Tensor,
    targets: Tensor,
    input_lengths: Any,
    target_lengths: Any,
    blank: int = 0,
    reduction: int | str = _MEAN,
    zero_infinity: bool = False,
) -> Tensor:
    reduction = eager.reduction_number(reduction) if isinstance(reduction, str) else reduction
    is_batched = log_probs.dim() == 3
    log_probs = precision.widened(log_probs if is_batched else log_probs.unsqueeze(1))
    lengths = [_lengths(input_lengths), _lengths(target_lengths)]
    for given in lengths:
        eager.check(
            given.size(0) == log_probs.size(1),
            lambda: "There must be one length for each sequence.",
        )
    (losses,) = _ctc(log_probs, targets, *lengths, blank, zero_infinity)
    if reduction == _MEAN:
        return (losses / lengths[1].clamp_min(1).to(losses.device)).mean()
    return losses.sum() if reduction == _SUM else losses if is_batched else losses.squeeze(0)


SUBSTITUTES: dict[Any, Callable[..., Any]] = {
    functional.ctc_loss: _ctc_loss,
    torch.ctc_loss: _ctc_loss,
    torch.ops.aten.ctc_loss.IntList: _ctc_loss,
    torch.ops.aten.ctc_loss.Tensor: _ctc_loss,
}
