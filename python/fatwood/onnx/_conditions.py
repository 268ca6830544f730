"""Tests a trace's guards on many sizes of the inputs at once."""

import contextlib
import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
import sympy

from fatwood._capture.errors import CaptureError
from fatwood._capture.sizes import Encoder
from fatwood._graph.expressions import Expression
from fatwood.onnx._inputs import Axis
from fatwood.onnx._paths import Path

Points = Any  # An array of sizes, with a row for each point and a column for each axis.

_BINARY = {
    "!=": np.not_equal,
    "%": np.mod,
    "*": np.multiply,
    "+": np.add,
    "/": np.divide,
    "//": np.floor_divide,
    "<": np.less,
    "<=": np.less_equal,
    "==": np.equal,
    ">": np.greater,
    ">=": np.greater_equal,
    "and": np.logical_and,
    "max": np.maximum,
    "min": np.minimum,
    "or": np.logical_or,
    "pow": np.float_power,
}
# numpy has the others by their names.
_UNARY: dict[str, Any] = {"float": np.float64, "not": np.logical_not}


def _evaluate(expression: Expression, points: Points) -> Any:
    if isinstance(expression, str):
        return points[:, int(expression)]
    if not isinstance(expression, tuple):
        return expression
    name, operands = expression[0], [_evaluate(part, points) for part in expression[1:]]
    if name in _BINARY:
        return functools.reduce(_BINARY[name], operands)
    return (_UNARY.get(name) or getattr(np, name))(*operands)


class Conditions:
    """Those of a path that concern the inputs' sizes alone."""

    def __init__(self, path: Path, axes: Sequence[Axis], point: Sequence[int]) -> None:
        sizes = [path.input_sizes[a.input][a.index] for a in axes] if path.input_sizes else point
        columns = {size: str(i) for i, size in enumerate(sizes) if not isinstance(size, int)}
        encoder = Encoder({symbol: symbol for symbol in columns}, columns)
        self._tests: list[Expression] = [
            ("==", str(i), n) for i, n in enumerate(sizes) if n not in columns
        ]
        self.are_vital = [False] * len(self._tests)  # Whether ordinary inputs may break it.
        self.numbers: set[int] = set()
        for condition, is_branch in path.conditions().items():
            if condition.free_symbols and condition.free_symbols <= columns.keys():
                with contextlib.suppress(CaptureError):
                    self._tests.append(encoder.expression(condition))
                    # Such a size has shrunk to 1 in the example, and is larger in other inputs.
                    has_shrunk = isinstance(condition, sympy.Eq) and 1 in condition.args
                    self.are_vital.append(is_branch or has_shrunk)
                    self.numbers.update(abs(int(n)) for n in condition.atoms(sympy.Integer))

    def __len__(self) -> int:
        return len(self._tests)

    def first_broken(self, points: Points) -> Any:
        """For each point, the index of the first that it breaks, or else how many there are."""
        first = np.full(len(points), len(self))
        with np.errstate(all="ignore"):
            for index, test in reversed(list(enumerate(self._tests))):
                first = np.where(_evaluate(test, points), first, index)
        return first
