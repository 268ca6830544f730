"""What a node can take and give."""

import enum
import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, TypeAlias

import torch

from fatwood._graph.expressions import Expression, symbols_in


@dataclass(frozen=True, eq=False, slots=True)
class Value:
    """A tensor. Whatever reads it holds the very object that its definition holds."""

    number: int  # Its name in the file.
    dtype: torch.dtype
    shape: tuple[Expression, ...]
    # As traced. A run may have others, since inputs may have any. None if it was not traced.
    strides: tuple[Expression, ...] | None = None

    def __repr__(self) -> str:
        return f"%{self.number}"

    @property
    def nbytes(self) -> int:
        """For fixed sizes."""
        count: int = math.prod(self.shape)
        return count * self.dtype.itemsize

    def symbols(self) -> Iterator[str]:
        for size in self.shape:
            yield from symbols_in(size)


@dataclass(frozen=True, slots=True)
class Symbol:
    """A result that is a number. Later expressions use its name."""

    name: Expression


@dataclass(frozen=True, slots=True)
class Computed:
    """An operand that is a number, and is worked out on each run."""

    expression: Expression


class Place(enum.Enum):
    """An operand that is a device."""

    MAIN = "main"  # The one that the program is loaded for.
    HOST = "host"


# A Value, Computed, Place or fused op's Code, a plain number, string or None, one of torch's
# dtypes, layouts and memory formats, or a list of operands. The op's schema says which.
Operand: TypeAlias = Any

# A Value, a Symbol, a list of results, or None for one that is written in place or is not made.
Result: TypeAlias = Any


def as_sizes(shape: Iterable[Expression]) -> list[Operand]:
    """A shape as an op takes it."""
    return [size if isinstance(size, int) else Computed(size) for size in shape]


def torch_name(member: object) -> str:
    """Such as "float32"."""
    return str(member).removeprefix("torch.")


def flattened(item: Any) -> list[Any]:
    """What is in lists, to any depth."""
    if not isinstance(item, list):
        return [item]
    leaves = []
    for part in item:
        if isinstance(part, list):
            leaves += flattened(part)
        else:
            leaves.append(part)
    return leaves


def mapped(item: Any, change: Callable[[Any], Any]) -> Any:
    """The same lists, with each leaf changed."""
    return [mapped(part, change) for part in item] if isinstance(item, list) else change(item)


def values_in(item: Any) -> list[Value]:
    return [leaf for leaf in flattened(item) if isinstance(leaf, Value)]
