"""RNN, GRU and LSTM, each as one op: torch's own layer if it has that form, or a native loop."""

import itertools
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from fatwood._capture import symbolic
from fatwood._capture.layers import precision, recurrent
from fatwood._capture.layers.taped import Taped
from fatwood.onnx._errors import UnsupportedError
from fatwood.onnx._ops.registry import choose, op

_loop = Taped("onnx_recurrent", recurrent.shapes)

# The defaults of alpha and beta, for those that take them.
_ACTIVATIONS: dict[str, tuple[float, ...]] = {
    "affine": (1.0, 0.0),
    "elu": (1.0,),
    "hardsigmoid": (0.2, 0.5),
    "leakyrelu": (0.01,),
    "relu": (),
    "scaledtanh": (1.0, 1.0),
    "sigmoid": (),
    "softplus": (),
    "softsign": (),
    "tanh": (),
    "thresholdedrelu": (1.0,),
}
_USUAL = {"rnn": ["tanh"], "gru": ["sigmoid", "tanh"], "lstm": ["sigmoid", "tanh", "tanh"]}
# Where each of torch's gates lies among ONNX's.
_GATES = {"rnn": [0], "gru": [1, 0, 2], "lstm": [0, 2, 3, 1]}
_REVERSED = {"forward": [False], "reverse": [True], "bidirectional": [False, True]}


def _amounts(names: Sequence[str], given: Sequence[float] | None, which: int) -> list[float]:
    """An alpha or a beta for each activation. `given` has them only for those that take one."""
    values = iter(given or ())
    defaults = [choose("activation", name, _ACTIVATIONS)[which:] for name in names]
    return [next(values, default[0]) if default else 0.0 for default in defaults]


def _require_shape(tensor: Tensor | None, *shape: Any) -> None:
    if tensor is not None:
        symbolic.require(tensor.dim() == len(shape))
        for size, expected in zip(tensor.shape, shape, strict=True):
            symbolic.require(size == expected)


def _torchs_weights(cell: str, w: Tensor, r: Tensor, b: Tensor | None) -> list[Tensor]:
    order = _GATES[cell]
    parts = [w, r] if b is None else [w, r, *b.chunk(2, 1)]
    gates = [part[d].chunk(len(order)) for d in range(w.size(0)) for part in parts]
    return [torch.cat([own[i] for i in order]) if len(own) > 1 else own[0] for own in gates]


def _recur(
    cell: str,
    inputs: Sequence[Any],
    direction: str,
    layout: int,
    activations: list[str] | None,
    alphas: list[float] | None,
    betas: list[float] | None,
    clip: float | None,
    linear_before_reset: bool = True,
    input_forget: bool = False,
) -> tuple[Tensor, ...]:
    x, w, r, b, lengths, h, c, peepholes = inputs
    reversals, usual = choose("direction", direction, _REVERSED), _USUAL[cell]
    count, size, rows = len(reversals), r.size(2), len(_GATES[cell]) * r.size(2)
    listed = [name.lower() for name in activations or usual]
    if len(listed) % len(usual):
        raise UnsupportedError(f"It has {len(listed)} activations, and takes {len(usual)}.")
    names = list(itertools.islice(itertools.cycle(listed), count * len(usual)))

    x, h, c = (t.transpose(0, 1) if layout and t is not None else t for t in (x, h, c))
    h = x.new_zeros(count, x.size(1), size) if h is None else h
    c = x.new_zeros(h.shape) if cell == "lstm" and c is None else c
    _require_shape(w, count, rows, x.size(2))
    _require_shape(r, count, rows, size)
    _require_shape(b, count, 2 * rows)
    _require_shape(peepholes, count, 3 * size)
    _require_shape(lengths, x.size(1))
    _require_shape(h, count, x.size(1), size)
    _require_shape(c, count, x.size(1), size)
    if low := precision.lowered_type(x):
        x, w, r, b = (None if t is None else t.to(low) for t in (x, w, r, b))

    is_plain = lengths is None and peepholes is None and clip is None and direction != "reverse"
    is_usual = names == usual * count or (cell == "rnn" and names == ["relu"] * count)
    if is_plain and is_usual and linear_before_reset and not input_forget:
        name = f"rnn_{names[0]}" if cell == "rnn" else cell
        weights = _torchs_weights(cell, w, r, b)
        y, *lasts = recurrent.layer(x, h, c, weights, None, name, b is not None)
    else:
        functions = (names, _amounts(names, alphas, 0), _amounts(names, betas, 1))
        settings = (cell, reversals, *functions, clip, linear_before_reset, input_forget)
        y, *lasts = _loop(x, h, c, w, r, b, peepholes, lengths, *settings)
    y, lasts = y.unflatten(2, (count, size)), lasts[: 1 if c is None else 2]
    if layout:
        return y.transpose(0, 1), *(last.transpose(0, 1) for last in lasts)
    return y.transpose(1, 2), *lasts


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
    activation_alpha: list[float] | None = None,
    activation_beta: list[float] | None = None,
    clip: float | None = None,
    hidden_size: int = 0,
    layout: int = 0,
) -> tuple[Tensor, ...]:
    functions = (activations, activation_alpha, activation_beta, clip)
    return _recur("rnn", (x, w, r, b, lengths, h, None, None), direction, layout, *functions)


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
    linear_before_reset: int = 0,
    activations: list[str] | None = None,
    activation_alpha: list[float] | None = None,
    activation_beta: list[float] | None = None,
    clip: float | None = None,
    hidden_size: int = 0,
    layout: int = 0,
) -> tuple[Tensor, ...]:
    inputs = (x, w, r, b, lengths, h, None, None)
    functions = (activations, activation_alpha, activation_beta, clip)
    return _recur("gru", inputs, direction, layout, *functions, bool(linear_before_reset))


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
    activation_alpha: list[float] | None = None,
    activation_beta: list[float] | None = None,
    clip: float | None = None,
    hidden_size: int = 0,
    layout: int = 0,
) -> tuple[Tensor, ...]:
    inputs = (x, w, r, b, lengths, h, c, peepholes)
    functions = (activations, activation_alpha, activation_beta, clip)
    return _recur("lstm", inputs, direction, layout, *functions, input_forget=bool(input_forget))
