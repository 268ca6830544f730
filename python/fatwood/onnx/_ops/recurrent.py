"""RNN, GRU and LSTM. All but the plainest LSTM are unrolled, which fixes the sequence's length."""

import itertools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from fatwood.onnx._errors import UnsupportedError
from fatwood.onnx._ops.indexing import reversed_times
from fatwood.onnx._ops.registry import choose, op

Activation = Callable[[Tensor], Tensor]
# From a direction's number, its activations, the projected input and the states, the next states.
Cell = Callable[[int, Sequence[Activation], Tensor, Sequence[Tensor]], Sequence[Tensor]]

MAX_STEPS = 10_000

_ACTIVATIONS: dict[str, Activation] = {
    "relu": torch.relu,
    "sigmoid": torch.sigmoid,
    "softplus": functional.softplus,
    "softsign": functional.softsign,
    "tanh": torch.tanh,
}
_REVERSED = {"forward": [False], "reverse": [True], "bidirectional": [False, True]}


def _activation(name: str, clip: float | None) -> Activation:
    function = choose("activation", name.lower(), _ACTIVATIONS)
    return function if clip is None else lambda x: function(x.clamp(-clip, clip))


def _unroll(
    cell: Cell,
    inputs: Sequence[Any],
    starts: Sequence[Tensor | None],
    usual: list[str],
    activations: list[str] | None,
    clip: float | None,
    direction: str,
    layout: int,
) -> tuple[Tensor, ...]:
    x, w, r, b, lengths = inputs
    x = x.transpose(0, 1) if layout else x
    steps, directions = int(x.size(0)), choose("direction", direction, _REVERSED)
    if steps > MAX_STEPS:
        raise UnsupportedError(f"It would be unrolled past the limit of {MAX_STEPS:,} steps.")
    functions = itertools.cycle([_activation(name, clip) for name in activations or usual])
    zeros = x.new_zeros(len(directions), x.size(1), r.size(2))
    firsts = [zeros if s is None else s.transpose(0, 1) if layout else s for s in starts]

    def turn(sequence: Tensor) -> Tensor:
        if lengths is None:
            return sequence.flip(0)
        return sequence.gather(0, reversed_times(steps, lengths)[..., None].expand(sequence.shape))

    results = []
    for d, is_reversed in enumerate(directions):
        own = list(itertools.islice(functions, len(usual)))
        bias = None if b is None else b[d, : w.size(1)]
        states: Sequence[Tensor] = [each[d] for each in firsts]
        outputs = []
        for t, row in enumerate(functional.linear(turn(x) if is_reversed else x, w[d], bias)):
            new = cell(d, own, row, states)
            if lengths is None:
                states = new
                outputs.append(new[0])
            else:
                goes_on = (lengths > t)[:, None]
                states = [torch.where(goes_on, *pair) for pair in zip(new, states, strict=True)]
                outputs.append(torch.where(goes_on, new[0], 0))
        results.append(
            [turn(torch.stack(outputs)) if is_reversed else torch.stack(outputs), *states]
        )
    y, *lasts = (torch.stack(each) for each in zip(*results, strict=True))
    if layout:
        return y.permute(2, 1, 0, 3), *(each.transpose(0, 1) for each in lasts)
    return y.transpose(0, 1), *lasts


def _recur(h: Tensor, r: Tensor, b: Tensor | None, d: int, rows: slice = slice(None)) -> Tensor:
    return functional.linear(h, r[d, rows], None if b is None else b[d, r.size(1) :][rows])


@op("RNN")
def _rnn(
    x: Tensor,
    w: Tensor,
    r: Tensor,
    b: Tensor | None = None,
    lengths: Tensor | None = None,
    h: Tensor | None = None,
    *,
    direction: str,
    activations: list[str],
    clip: float | None = None,
    hidden_size: int = 0,
    layout: int = 0,
) -> tuple[Tensor, ...]:
    def cell(d: int, f: Sequence[Activation], row: Tensor, states: Sequence[Tensor]) -> Any:
        return [f[0](row + _recur(states[0], r, b, d))]

    return _unroll(cell, (x, w, r, b, lengths), [h], ["Tanh"], activations, clip, direction, layout)


@op("GRU")
def _gru(
    x: Tensor,
    w: Tensor,
    r: Tensor,
    b: Tensor | None = None,
    lengths: Tensor | None = None,
    h: Tensor | None = None,
    *,
    direction: str,
    linear_before_reset: int,
    activations: list[str] | None = None,
    clip: float | None = None,
    hidden_size: int = 0,
    layout: int = 0,
) -> tuple[Tensor, ...]:
    gates, rest = slice(2 * r.size(2)), slice(2 * r.size(2), None)

    def cell(d: int, f: Sequence[Activation], row: Tensor, states: Sequence[Tensor]) -> Any:
        (old,) = states
        keep, reset = f[0](row[:, gates] + _recur(old, r, b, d, gates)).chunk(2, 1)
        if linear_before_reset:
            recalled = reset * _recur(old, r, b, d, rest)
        else:
            recalled = _recur(reset * old, r, b, d, rest)
        return [(1 - keep) * f[1](row[:, rest] + recalled) + keep * old]

    usual = ["Sigmoid", "Tanh"]
    return _unroll(cell, (x, w, r, b, lengths), [h], usual, activations, clip, direction, layout)


def _torchs_lstm(
    x: Tensor, w: Tensor, r: Tensor, b: Tensor | None, starts: Sequence[Tensor | None]
) -> tuple[Tensor, ...]:
    """One op, for any length. Torch orders the gates i, f, c, o, and ONNX i, o, f, c."""
    count = w.size(0)
    b = w.new_zeros(count, 2 * w.size(1)) if b is None else b
    parts = [each[d].chunk(4) for d in range(count) for each in (w, r, *b.chunk(2, 1))]
    weights = [torch.cat([i, f, c, o]) for i, o, f, c in parts]
    states = [x.new_zeros(count, x.size(1), r.size(2)) if s is None else s for s in starts]
    y, *lasts = torch.lstm(
        x, states, weights, True, 1, 0, torch.is_grad_enabled(), count == 2, False
    )
    return y.unflatten(2, (count, r.size(2))).transpose(1, 2), *lasts


@op("LSTM")
def _lstm(
    x: Tensor,
    w: Tensor,
    r: Tensor,
    b: Tensor | None = None,
    lengths: Tensor | None = None,
    h: Tensor | None = None,
    c: Tensor | None = None,
    peepholes: Tensor | None = None,
    *,
    direction: str,
    input_forget: int,
    activations: list[str] | None = None,
    clip: float | None = None,
    hidden_size: int = 0,
    layout: int = 0,
) -> tuple[Tensor, ...]:
    usual = ["Sigmoid", "Tanh", "Tanh"]
    is_usual = activations in (None, usual, usual * 2) and not (input_forget or layout or clip)
    if is_usual and lengths is None and peepholes is None and direction != "reverse":
        return _torchs_lstm(x, w, r, b, (h, c))

    def cell(d: int, f: Sequence[Activation], row: Tensor, states: Sequence[Tensor]) -> Any:
        enter, leave, forget, new = (row + _recur(states[0], r, b, d)).chunk(4, 1)
        peeps: Sequence[Any] = (0, 0, 0) if peepholes is None else peepholes[d].chunk(3)
        enter = f[0](enter + peeps[0] * states[1])
        forget = 1 - enter if input_forget else f[0](forget + peeps[2] * states[1])
        memory = forget * states[1] + enter * f[1](new)
        unclipped = _activation((activations or usual * 2)[3 * d + 2], None)
        return [f[0](leave + peeps[1] * memory) * unclipped(memory), memory]

    return _unroll(cell, (x, w, r, b, lengths), [h, c], usual, activations, clip, direction, layout)
