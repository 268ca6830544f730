"""What flows between nodes while a model is traced.

A value is a traced tensor, a real tensor that is known already, `Symbolic` sizes, a list of values
for a sequence, or None.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from fatwood._capture import modes, symbolic
from fatwood._capture.errors import CaptureError

# Known tensors up to this size are computed during the trace, since they may turn out to be shapes.
SMALL = 1024

INDEX_TYPES = (torch.int64, torch.int32)


@dataclass(frozen=True)
class Symbolic:
    """A small tensor with sizes among its elements, such as the result of Shape."""

    items: list[Any]
    shape: tuple[int, ...]
    dtype: torch.dtype


def known(items: Sequence[Any], shape: Sequence[int], dtype: torch.dtype) -> Tensor | Symbolic:
    items = [symbolic.settled(each) for each in items]
    if any(isinstance(each, symbolic.SYMBOLIC) for each in items):
        return Symbolic(items, tuple(shape), dtype)
    with modes.untraced():
        return torch.tensor(items, dtype=dtype).reshape(tuple(shape))


def is_real(value: Any) -> bool:
    return isinstance(value, Tensor) and not modes.is_traced(value)


def is_known(value: Any) -> bool:
    return isinstance(value, Symbolic) or (is_real(value) and value.numel() <= SMALL)


def has_shape(value: Tensor, *sizes: Any) -> bool:
    """At all sizes of the inputs."""
    return value.dim() == len(sizes) and all(
        symbolic.is_certain(a == b) for a, b in zip(value.shape, sizes, strict=True)
    )


def at_least_zero(size: Any) -> Any:
    return size if symbolic.is_certain(size >= 0) else torch.sym_max(size, 0)


def tensor(value: Any) -> Any:
    if isinstance(value, list):
        return [tensor(each) for each in value]
    if not isinstance(value, Symbolic):
        return value
    parts = [torch.full((), each, dtype=value.dtype) for each in value.items]
    return (parts[0] if len(parts) == 1 else torch.stack(parts)).reshape(value.shape)


def numbers(value: Tensor | Symbolic) -> list[Any]:
    """Those of a traced tensor are symbols, which get their values as the program runs."""
    if isinstance(value, Symbolic):
        return list(value.items)
    if value.numel() > SMALL:
        raise CaptureError(f"It takes a few numbers, and is given {value.numel()}.")
    if modes.is_traced(value):
        return [each.item() for each in value.reshape(-1).unbind()]
    with modes.untraced():
        return list(value.reshape(-1).tolist())


def scalar(value: Any) -> Any:
    """The one number in a known tensor, or None."""
    return numbers(value)[0] if is_real(value) and value.numel() == 1 else None


def rearranged(function: Callable[..., Any], values: Sequence[Tensor | Symbolic]) -> Any:
    """Runs an op that only moves elements, on their positions."""
    items: list[Any] = []
    positions = []
    with modes.untraced():
        for value in values:
            first = len(items)
            items += numbers(value)
            positions.append(torch.arange(first, len(items)).reshape(value.shape))
        moved = function(*positions)
        results = [
            known([items[i] for i in numbers(each)], each.shape, values[0].dtype) for each in moved
        ]
    return tuple(results)


def mapped(function: Callable[..., Any], values: Sequence[Any], dtype: torch.dtype) -> Any:
    """Applies a function of numbers to known values, which it broadcasts."""
    columns = [numbers(each) for each in values]
    places = np.broadcast_arrays(
        *(np.arange(len(c)).reshape(v.shape) for c, v in zip(columns, values, strict=True))
    )
    rows = zip(*([c[i] for i in p.flat] for c, p in zip(columns, places, strict=True)), strict=True)
    return known([function(*row) for row in rows], places[0].shape, dtype)
