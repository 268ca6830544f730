"""One step of a recurrent layer, in plain ops. Torch's fused ones for CUDA cannot be traced."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from fatwood._capture.layers import precision
from fatwood._internals import eager


def _sums(input: Tensor, states: Sequence[Tensor], weights: Sequence[Any]) -> tuple[Tensor, Tensor]:
    w_ih, w_hh, b_ih, b_hh = weights
    for state in states:  # They would be broadcast.
        eager.check(
            state.size(0) == input.size(0), lambda: "A state's batch is not that of the input."
        )
    return functional.linear(input, w_ih, b_ih), functional.linear(states[0], w_hh, b_hh)


def _as_autocast(state: Tensor) -> Tensor:
    return state.to(precision.lowered_type(state) or state.dtype) if state.is_cuda else state


def _gru_cell(
    input: Tensor, hx: Tensor, w_ih: Tensor, w_hh: Tensor, b_ih: Any = None, b_hh: Any = None
) -> Tensor:
    given, recalled = (x.chunk(3, 1) for x in _sums(input, [hx], [w_ih, w_hh, b_ih, b_hh]))
    reset, keep = (recalled[0] + given[0]).sigmoid(), (recalled[1] + given[1]).sigmoid()
    fresh = (given[2] + recalled[2] * reset).tanh()
    return (_as_autocast(hx) - fresh) * keep + fresh


def _lstm_cell(
    input: Tensor,
    hx: Sequence[Tensor],
    w_ih: Tensor,
    w_hh: Tensor,
    b_ih: Any = None,
    b_hh: Any = None,
) -> tuple[Tensor, Tensor]:
    given, recalled = _sums(input, hx, [w_ih, w_hh, b_ih, b_hh])
    enter, forget, fresh, leave = (recalled + given).chunk(4, 1)
    eager.check(hx[1].size(1) == w_hh.size(1), lambda: "The cell state has the wrong size.")
    memory = forget.sigmoid() * _as_autocast(hx[1]) + enter.sigmoid() * fresh.tanh()
    return leave.sigmoid() * memory.tanh(), memory


SUBSTITUTES: dict[Any, Callable[..., Any]] = {
    torch.gru_cell: _gru_cell,
    torch.lstm_cell: _lstm_cell,
}
