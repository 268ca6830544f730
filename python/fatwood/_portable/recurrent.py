"""Recurrent layers, unrolled. Each function takes the arguments of its op in csrc/operators."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from fatwood._capture.errors import NotPortableError
from fatwood._capture.symbolic import settled
from fatwood._internals import decompositions

States = Sequence[Tensor]  # h, and for an LSTM c.
Function = Callable[[Tensor], Tensor]
# From one step's projected input and the states, the next states.
Step = Callable[[Tensor, States], States]

# ONNX's, with their alpha and beta.
_ACTIVATIONS: dict[str, Callable[[float, float, Tensor], Tensor]] = {
    "affine": lambda alpha, beta, x: x * alpha + beta,
    "elu": lambda alpha, beta, x: functional.elu(x, alpha),
    "hardsigmoid": lambda alpha, beta, x: (x * alpha + beta).clamp(0, 1),
    "leakyrelu": lambda alpha, beta, x: functional.leaky_relu(x, alpha),
    "relu": lambda alpha, beta, x: x.relu(),
    "scaledtanh": lambda alpha, beta, x: (x * beta).tanh() * alpha,
    "sigmoid": lambda alpha, beta, x: x.sigmoid(),
    "softplus": lambda alpha, beta, x: functional.softplus(x),
    "softsign": lambda alpha, beta, x: x / (x.abs() + 1),
    "tanh": lambda alpha, beta, x: x.tanh(),
    "thresholdedrelu": lambda alpha, beta, x: functional.threshold(x, alpha, 0),
}


def _length_of(input: Tensor) -> int:
    length = settled(input.size(0))
    if not isinstance(length, int):
        raise NotPortableError(
            "A portable program holds each step of a recurrent layer, and this layer's length "
            "varies. Leave the length out of dynamic_shapes, or in an ONNX file give that "
            "dimension of the input a fixed size."
        )
    return length


def _layer(
    directions: Sequence[tuple[Tensor, Step, bool]],
    h: Tensor,
    c: Tensor | None,
    within: Tensor | None = None,
) -> tuple[Tensor, ...]:
    """A direction has its projected input, its step, and whether it runs backwards."""
    outputs, lasts = [], []
    for index, (projected, step, is_reversed) in enumerate(directions):
        times, rows = range(_length_of(projected)), {}
        inputs, states = projected.unbind(), [state[index] for state in (h, c) if state is not None]
        for time in reversed(times) if is_reversed else times:
            pairs = zip(step(inputs[time], states), states, strict=True)
            states = [new if within is None else new.where(within[time], old) for new, old in pairs]
            rows[time] = states[0]
        outputs.append(torch.stack([rows[time] for time in times]))
        lasts.append(states)
    output = torch.cat(outputs, 2) if len(outputs) > 1 else outputs[0]
    last_h, *last_c = (torch.stack(states) for states in zip(*lasts, strict=True))
    return (
        output if within is None else output.where(within, 0),
        last_h,
        last_c[0] if last_c else h.new_empty((*h.shape[:2], 0)),
        h.new_empty(0, dtype=torch.uint8),  # The tape, which the backward op does without.
    )


def _project(input: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """All steps in one product. For three dimensions, torch would choose one by the strides."""
    return torch.unflatten(functional.linear(input.flatten(0, 1), weight, bias), 0, input.shape[:2])


def _recall(h: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """In mixed precision, states are kept wider than weights."""
    return functional.linear(h.to(weight.dtype), weight, bias)


def _torchs_step(
    cell: str,
    weight: Tensor,
    bias: Tensor | None,
    projection: Tensor | None,
    x: Tensor,
    old: States,
) -> States:
    recalled = _recall(old[0], weight, bias)
    if cell == "gru":
        given, parts = x.chunk(3, 1), recalled.chunk(3, 1)
        reset, keep = (given[0] + parts[0]).sigmoid(), (given[1] + parts[1]).sigmoid()
        fresh = (given[2] + parts[2] * reset).tanh()
        return [(old[0] - fresh) * keep + fresh]
    if cell != "lstm":
        return [(x + recalled).relu() if cell == "rnn_relu" else (x + recalled).tanh()]
    enter, forget, fresh, leave = (x + recalled).chunk(4, 1)
    memory = forget.sigmoid() * old[1] + enter.sigmoid() * fresh.tanh()
    h = leave.sigmoid() * memory.tanh()
    return [h if projection is None else _recall(h, projection), memory]


def torchs_layer(
    input: Tensor,
    h: Tensor,
    c: Tensor | None,
    weights: Sequence[Tensor],
    batch_sizes: Tensor | None,
    cell: str,
    has_biases: bool,
    wanted: Any = (),
) -> Any:
    if batch_sizes is not None:
        return NotImplemented
    directions, count = [], len(weights) // h.size(0)
    for index in range(h.size(0)):
        w_ih, w_hh, *rest = weights[index * count : (index + 1) * count]
        b_ih, b_hh = rest[:2] if has_biases else (None, None)
        step = functools.partial(_torchs_step, cell, w_hh, b_hh, rest[-1] if count % 2 else None)
        directions.append((_project(input, w_ih, b_ih), step, index == 1))
    return _layer(directions, h, c)


def _onnx_gru_step(
    weight: Tensor,
    bias: Tensor | None,
    gates: Sequence[Function],
    linear_before_reset: bool,
    x: Tensor,
    old: States,
) -> States:
    sizes = [2 * weight.size(1), weight.size(1)]
    given, weights = x.split(sizes, 1), weight.split(sizes)
    biases = (None, None) if bias is None else bias.split(sizes)
    keep, reset = gates[0](given[0] + _recall(old[0], weights[0], biases[0])).chunk(2, 1)
    if linear_before_reset:
        recalled = reset * _recall(old[0], weights[1], biases[1])
    else:
        recalled = _recall(reset * old[0], weights[1], biases[1])
    fresh = gates[1](given[1] + recalled)
    return [(old[0] - fresh) * keep + fresh]


def _onnx_lstm_step(
    weight: Tensor,
    bias: Tensor | None,
    gates: Sequence[Function],
    peepholes: Tensor | None,
    input_forget: bool,
    x: Tensor,
    old: States,
) -> States:
    sums = (x + _recall(old[0], weight, bias)).chunk(4, 1)

    def gate(index: int, memory: Tensor) -> Tensor:
        if peepholes is None:
            return gates[0](sums[index])
        return gates[0](sums[index] + peepholes.chunk(3)[index] * memory)

    enter = gate(0, old[1])
    memory = (1 - enter if input_forget else gate(2, old[1])) * old[1] + enter * gates[1](sums[3])
    return [gate(1, memory) * gates[2](memory), memory]


def _onnx_rnn_step(
    weight: Tensor, bias: Tensor | None, gates: Sequence[Function], x: Tensor, old: States
) -> States:
    return [gates[0](x + _recall(old[0], weight, bias))]


def _clipped(function: Function, limit: float | None) -> Function:
    return function if limit is None else lambda x: function(x.clamp(-limit, limit))


def onnx_layer(
    input: Tensor,
    h: Tensor,
    c: Tensor | None,
    w: Tensor,
    r: Tensor,
    b: Tensor | None,
    peepholes: Tensor | None,
    lengths: Tensor | None,
    cell: str,
    reversals: Sequence[bool],
    activations: Sequence[str],
    alphas: Sequence[float],
    betas: Sequence[float],
    clip: float | None,
    linear_before_reset: bool,
    input_forget: bool,
    wanted: Any = (),
) -> tuple[Tensor, ...]:
    within, length = None, _length_of(input)
    if lengths is not None:
        decompositions.assert_true(
            ((lengths >= 0) & (lengths <= length)).all(),
            f"Each of sequence_lens must be from 0 to {length}, the input's length.",
        )
        within = torch.arange(length, device="cpu").view(length, 1, 1) < lengths.unsqueeze(1)
        input = input.where(within, 0)  # A NaN in the padding would reach the gradients.
        # As in onnxruntime, a sequence without steps ends in zeros.
        h, c = h.where(within[0], 0), None if c is None else c.where(within[0], 0)

    functions: list[Function] = [
        functools.partial(_ACTIVATIONS[name], alpha, beta)
        for name, alpha, beta in zip(activations, alphas, betas, strict=True)
    ]
    directions, count = [], len(functions) // len(reversals)
    for index, is_reversed in enumerate(reversals):
        own = functions[index * count : (index + 1) * count]
        gates = [*(_clipped(function, clip) for function in own[:2]), *own[2:]]
        w_bias, r_bias = (None, None) if b is None else b[index].chunk(2)
        step: Step
        if cell == "gru":
            step = functools.partial(_onnx_gru_step, r[index], r_bias, gates, linear_before_reset)
        elif cell == "lstm":
            peeping = None if peepholes is None else peepholes[index]
            step = functools.partial(
                _onnx_lstm_step, r[index], r_bias, gates, peeping, input_forget
            )
        else:
            step = functools.partial(_onnx_rnn_step, r[index], r_bias, gates)
        directions.append((_project(input, w[index], w_bias), step, is_reversed))
    return _layer(directions, h, c, within)
