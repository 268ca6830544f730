"""For code that runs under the tracer, where a size or a number may be symbolic."""

import math
from collections.abc import Sequence
from typing import Any

import torch

from fatwood._internals import eager

SYMBOLIC = (torch.SymInt, torch.SymFloat, torch.SymBool)


def expression(size: Any) -> Any:
    return size.node.expr if isinstance(size, SYMBOLIC) else size


def settled(number: Any) -> Any:
    """A plain number for a symbolic one that has turned out to be constant."""
    if isinstance(number, SYMBOLIC) and not expression(number).free_symbols:
        return number.node.pytype(expression(number))
    return number


def is_certain(condition: Any) -> bool:
    """For all sizes, though tracing otherwise takes them to be at least 2. It adds no guard."""
    if not isinstance(condition, torch.SymBool):
        return bool(condition)
    shapes: Any = condition.node.shape_env
    return bool(shapes.is_certain(expression(condition)))


def require(condition: Any) -> None:
    """A guard that also serves for numbers which the program reads from tensors."""
    eager.check(condition, lambda: "Its sizes or amounts do not fit its input.")


def view_as_checked(tensor: torch.Tensor, shape: Sequence[Any]) -> torch.Tensor:
    """A reshape to sizes that the program reads from tensors."""
    for size in shape:
        require(size >= 0)
    require(math.prod(shape) == tensor.numel())
    return tensor.reshape(-1).view(shape)
