"""Bounds integer tensors, to see that an index keeps each row within its own part of a tensor.

Models write that as `x[arange(batch), i]`, and ONNX as `x.flatten()[arange(batch) * length + i]`.
"""

from typing import Any, NamedTuple

import sympy
import torch

from fatwood import _op_table
from fatwood._graph import Computed, Node, Value
from fatwood._rows.sizes import Sizes
from fatwood.distributed._patterns import Call, Shaped

_MOST_ELEMENTS = 1 << 16  # Of a constant that is searched for its bounds.


class Span(NamedTuple):
    """Each element is `step` times its row's number, plus something from `low` to `high`."""

    step: Any
    low: Any
    high: Any


def _exactly(number: Any) -> Span:
    return Span(sympy.S.Zero, sympy.sympify(number), sympy.sympify(number))


FALSE = _exactly(0)


class Spans:
    def __init__(self, sizes: Sizes, names: set[str]) -> None:
        """`names` are the symbols that are sizes of inputs."""
        self.known: dict[Value, Span] = {}
        self._sizes = sizes
        self._natural = set(map(sizes.polynomial, names))

    def add_constant(self, value: Value, tensor: torch.Tensor) -> None:
        if tensor.dtype == torch.int64 and 0 < tensor.numel() <= _MOST_ELEMENTS:
            self.known[value] = Span(*map(sympy.Integer, (0, int(tensor.min()), int(tensor.max()))))

    def of(self, item: Any) -> Span | None:
        """Of an argument."""
        if isinstance(item, Shaped):
            return self.known.get(item.value)
        if isinstance(item, Computed):
            return _exactly(self._sizes.polynomial(item.expression))
        return _exactly(item) if type(item) is int else None

    def stays_within(self, index: Shaped, source: Shaped, dim: int) -> bool:
        """Whether each row of the index counts into its own share of that dimension."""
        span, size = self.known.get(index.value), self._size(source, dim)
        return bool(
            span
            and sympy.expand(span.step * self._sizes.symbol - size) == 0
            and self._is_natural(span.low)
            and self._is_natural(span.step - 1 - span.high)
        )

    def infer(self, node: Node, call: Call) -> Span | None:
        """Of its only result."""
        name = node.name
        given, (result, *others) = call.arguments, call.results or [None]
        if others or not result or result.dtype not in (torch.int64, torch.bool):
            return None
        own, other = self.of(given.get("self")), self.of(given.get("other"))
        if result.dtype == torch.bool:
            is_natural = own and self._is_natural(own.step) and self._is_natural(own.low)
            return FALSE if name == "lt" and is_natural and other == FALSE else None
        if node.family in _op_table.ELEMENTS or name == "_to_copy":
            return own
        if name == "arange" and (given.get("start", 0), given.get("step", 1)) == (0, 1):
            if self.of(given["end"]) == _exactly(self._sizes.symbol):
                return Span(sympy.S.One, sympy.S.Zero, sympy.S.Zero)
            return FALSE._replace(high=self._size(result, 0) - 1)
        if name in ("argmax", "argmin") and given["dim"] is not None and given["self"].shape:
            return FALSE._replace(high=self._size(given["self"], given["dim"]) - 1)
        if name in ("full", "scalar_tensor"):
            return self.of(given.get("fill_value", given.get("s")))
        if name == "add" and own and other and given["alpha"] == 1:
            return Span(*(a + b for a, b in zip(own, other, strict=True)))
        if name == "mul" and own and other:
            return self._scaled(own, other) or self._scaled(other, own)
        return None

    def _scaled(self, span: Span, factor: Span) -> Span | None:
        if factor != _exactly(factor.low) or not self._is_natural(factor.low):
            return None
        return Span(*(sympy.expand(part * factor.low) for part in span))

    def _size(self, tensor: Shaped, dim: int) -> Any:
        return self._sizes.polynomial(tensor.value.shape[dim])

    def _is_natural(self, polynomial: Any) -> bool:
        expanded = sympy.expand(polynomial)
        scales = expanded.as_coefficients_dict().values()
        return expanded.free_symbols <= self._natural and all(scale >= 0 for scale in scales)
