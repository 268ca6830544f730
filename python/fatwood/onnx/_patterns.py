"""Finds layers that an exporter wrote out as several nodes, and traces each as one op.

The nodes before the last have been traced by then, and become dead code.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from fatwood.onnx import _values
from fatwood.onnx._ops.reductions import log_softmax
from fatwood.onnx._values import has_shape

# A name, which stands for any value and for the same one wherever it recurs; or an op's name and
# patterns for its first inputs. With "Op:name", the name stands for the node.
Pattern = str | tuple[Any, ...]


@dataclass(frozen=True)
class Made:
    op: str
    inputs: Sequence[Any]
    attributes: Mapping[str, Any]

    def axis(self) -> int | None:
        """That of a reduction which keeps its dimensions, counted from the back, if it has one."""
        given = self.inputs[1] if len(self.inputs) > 1 else None
        axes = self.attributes.get("axes") or [_values.scalar(given)]
        if len(axes) != 1 or axes[0] is None or not self.attributes["keepdims"]:
            return None
        rank: int = self.inputs[0].dim()
        return int(axes[0]) % rank - rank


_CENTRED = ("Sub:centred", "x", ("ReduceMean:mean", "x"))
_SPREAD = ("Sqrt", ("Add", ("ReduceMean:variance", ("Pow", _CENTRED, "two")), "epsilon"))
_SCORES = ("MatMul", "q", "k")


def _layer_norm(x: Tensor, scale: Tensor, bias: Tensor, **found: Any) -> Tensor | None:
    epsilon, width = _values.scalar(found["epsilon"]), x.size(-1)
    fits = found["mean"].axis() == found["variance"].axis() == -1 and epsilon is not None
    fits = fits and _values.scalar(found["two"]) == 2
    fits = fits and all(found[name].dim() <= x.dim() for name in ("two", "epsilon"))
    if not (fits and has_shape(scale, width) and has_shape(bias, width)):
        return None
    return functional.layer_norm(x, [width], scale, bias, epsilon)


def _linear(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor | None:
    if x.dim() < 2 or weight.dim() != 2 or not has_shape(bias, weight.size(1)):
        return None
    return torch.addmm(bias, x.flatten(0, -2), weight).reshape(*x.shape[:-1], weight.size(1))


def _gelu(x: Tensor, root: Tensor, one: Tensor, half: Tensor) -> Tensor | None:
    wanted = ((root, math.sqrt(2)), (one, 1), (half, 0.5))
    fits = all(
        c.dim() <= x.dim() and math.isclose(_values.scalar(c) or 0, n, rel_tol=1e-7)
        for c, n in wanted
    )
    return functional.gelu(x) if fits and x.dtype == torch.float32 else None


def _log_softmax(x: Tensor, total: Made) -> Tensor | None:
    return None if (axis := total.axis()) is None else log_softmax(x, axis)


def _attention(q: Tensor, k: Tensor, v: Tensor, softmax: Made, **found: Any) -> Tensor | None:
    mask, divisor = found.get("mask"), found.get("divisor")
    number = 1 if divisor is None else divisor.dim() <= 4 and _values.scalar(divisor)
    if not (
        number and q.dim() == k.dim() == v.dim() == 4 and softmax.attributes["axis"] in (-1, 3)
    ):
        return None
    scores = (*q.shape[:3], k.size(3))
    if not (has_shape(softmax.inputs[0], *scores) and q.dtype == torch.float32):
        return None
    if not (has_shape(v, *q.shape[:2], k.size(3), q.size(3)) and has_shape(k.mT, *v.shape)):
        return None
    mask = None if mask is None else mask.expand(scores)
    return functional.scaled_dot_product_attention(q, k.mT, v, mask, scale=1 / number)


_RULES: list[tuple[tuple[Any, ...], Any]] = [
    (("Add", ("Mul", ("Div", _CENTRED, _SPREAD), "scale"), "bias"), _layer_norm),
    (("Add", ("MatMul", "x", "weight"), "bias"), _linear),
    (("Mul", ("Mul", "x", ("Add", ("Erf", ("Div", "x", "root")), "one")), "half"), _gelu),
    (("Sub", "x", ("Log", ("ReduceSum:total", ("Exp", "x")))), _log_softmax),
    *(
        (("MatMul", ("Softmax:softmax", masked), "v"), _attention)
        for scores in (("Div", _SCORES, "divisor"), _SCORES)
        for masked in (("Add", scores, "mask"), scores)
    ),
]


class Patterns:
    def __init__(self) -> None:
        self._makers: dict[int, tuple[Any, Made]] = {}  # By the result's id, which it keeps alive.

    def note(self, made: Made, result: Any) -> None:
        self._makers.setdefault(id(result), (result, made))

    def rewrite(self, made: Made) -> Tensor | None:
        """The node's result, if it ends a pattern."""
        for pattern, build in _RULES:
            found = self._match_node(pattern, made, {})
            if found and (result := build(**found)) is not None:
                return result  # type: ignore[no-any-return]
        return None

    def _match_node(
        self, pattern: tuple[Any, ...], made: Made, known: dict[str, Any]
    ) -> dict[str, Any] | None:
        op, _, name = pattern[0].partition(":")
        if op != made.op or len(made.inputs) < len(pattern) - 1:
            return None
        if name and known.get(name, made) is not made:
            return None
        for inputs in [made.inputs, made.inputs[::-1]][: 1 + (op in ("Add", "Mul"))]:
            found: dict[str, Any] | None = known | ({name: made} if name else {})
            for part, value in zip(pattern[1:], inputs, strict=False):
                found = None if found is None else self._match(part, value, found)
            if found is not None:
                return found
        return None

    def _match(self, pattern: Pattern, value: Any, known: dict[str, Any]) -> dict[str, Any] | None:
        if not isinstance(value, Tensor):
            return None
        if isinstance(pattern, str):
            return known | {pattern: value} if known.get(pattern, value) is value else None
        if id(value) not in self._makers or not value.is_floating_point():
            return None
        return self._match_node(pattern, self._makers[id(value)][1], known)
