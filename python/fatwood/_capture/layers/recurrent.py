"""RNN, GRU and LSTM, as one op for each layer, which takes any length and any batch."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from fatwood._capture.layers import packing, precision
from fatwood._capture.layers.taped import Taped
from fatwood._internals import eager


def shapes(input: Tensor, h: Tensor, c: Tensor | None, *_: Any) -> list[Tensor]:
    output = h.new_empty((*input.shape[:-1], h.size(0) * h.size(2)))
    last_c = h.new_empty((*h.shape[:2], 0)) if c is None else c.new_empty(c.shape)
    return [output, h.new_empty(h.shape), last_c]


def _unrolled(
    input: Tensor,
    h: Tensor,
    c: Tensor | None,
    weights: list[Tensor],
    batch_sizes: Tensor | None,
    cell: str,
    has_biases: bool,
) -> list[Tensor]:
    function = getattr(torch, cell)
    settings = (h if c is None else [h, c], weights, has_biases, 1, 0.0, True, h.size(0) == 2)
    with eager.without_torch_function():  # It would be substituted again.
        if batch_sizes is None:
            results = function(input, *settings, False)
        else:
            results = function(input, batch_sizes, *settings)
    return [*results, h.new_empty((*h.shape[:2], 0))][:3]


layer = Taped("recurrent", shapes, _unrolled)


def _state_types(cell: str, states: Sequence[Tensor], low: torch.dtype) -> list[torch.dtype]:
    """Those that autocast leaves them in, from one step to the next."""
    h, kept = states[0], torch.promote_types(states[-1].dtype, low)
    if h.is_cuda or cell.startswith("rnn"):
        return [low] * len(states)
    return [low, kept] if h.size(2) != states[-1].size(2) else [kept] * len(states)


def _stack(
    cell: str,
    input: Tensor,
    batch_sizes: Tensor | None,
    hx: Any,
    params: Sequence[Tensor],
    has_biases: bool,
    num_layers: int,
    dropout: float,
    train: bool,
    bidirectional: bool,
) -> tuple[Tensor, ...]:
    states = list(hx) if cell == "lstm" else [hx]
    directions, per_layer = 1 + bidirectional, len(params) // num_layers
    batch = input.size(1) if batch_sizes is None else packing.batch_of(batch_sizes, states[0])
    for state in states:
        for size, expected in ((state.size(0), directions * num_layers), (state.size(1), batch)):
            eager.check(size == expected, lambda: "A state does not fit the layers or the batch.")
    if low := precision.lowered_type(input):
        types = _state_types(cell, states, low)
        states = [state.to(dtype) for state, dtype in zip(states, types, strict=True)]
        params = [weight.to(low) for weight in params]
    elif len(found := {tensor.dtype for tensor in (input, *states, *params)}) > 1:
        raise TypeError(f"Its input, states and weights must have one type, and have {found}.")

    lasts = []
    for index in range(num_layers):
        if index and dropout and train:
            input = torch.dropout(input, dropout, True)
        own = [
            s if num_layers == 1 else s.narrow(0, index * directions, directions) for s in states
        ]
        weights = list(params[index * per_layer : (index + 1) * per_layer])
        h, c = own if cell == "lstm" else (own[0], None)
        input, *last = layer(
            input.to(low or input.dtype), h, c, weights, batch_sizes, cell, has_biases
        )
        lasts.append(last[: len(states)])
    return input, *(torch.cat(s) if num_layers > 1 else s[0] for s in zip(*lasts, strict=True))


def _padded(
    cell: str,
    input: Tensor,
    hx: Any,
    params: Sequence[Tensor],
    has_biases: bool,
    num_layers: int,
    dropout: float,
    train: bool,
    bidirectional: bool,
    batch_first: bool,
) -> tuple[Tensor, ...]:
    steps = input.transpose(0, 1) if batch_first else input
    output, *lasts = _stack(
        cell, steps, None, hx, params, has_biases, num_layers, dropout, train, bidirectional
    )
    is_onednns = cell == "lstm" and hx[0].size(2) == hx[1].size(2) and torch.backends.mkldnn.enabled
    if is_onednns and (low := precision.lowered_type(input)):  # Autocast lowers that op whole.
        output, *lasts = (result.to(low) for result in (output, *lasts))
    return output.transpose(0, 1) if batch_first else output, *lasts


def _either(cell: str, *args: Any, **kwargs: Any) -> Any:
    """Torch's function has two overloads, and the one for a packed sequence has its batch sizes."""
    if len(args) > 1 and isinstance(args[1], Tensor) and args[1].dtype == torch.int64:
        return _stack(cell, *args, **kwargs)
    return NotImplemented if "batch_sizes" in kwargs else _padded(cell, *args, **kwargs)


SUBSTITUTES: dict[Any, Callable[..., Any]] = {
    function: functools.partial(_either, cell)
    for cell in ("gru", "lstm", "rnn_relu", "rnn_tanh")
    for op in [getattr(torch.ops.aten, cell)]
    for function in (getattr(torch, cell), op, op.input, op.data)
}
