"""The code of a fused op: elementwise formulas from ops/formulas.py, and the stores of results."""

import functools
from dataclasses import dataclass
from typing import NamedTuple

import torch

from fatwood._graph.values import torch_name

FUSED, FUSED_IN_PLACE = "fatwood::fused", "fatwood::fused_"
INPUT, SCALAR, STATEMENT = "x", "c", "v"

_DOUBLE = "double: "


class Register(NamedTuple):
    kind: str  # INPUT, SCALAR or STATEMENT.
    number: int

    def __str__(self) -> str:
        return f"{self.kind}{self.number}"


class Statement(NamedTuple):
    formula: str
    operands: tuple[Register, ...]


class Store(NamedTuple):
    dtype: torch.dtype
    source: Register


@dataclass(frozen=True)
class Code:
    statements: tuple[Statement, ...]
    stores: tuple[Store, ...]
    precision: torch.dtype  # Of its registers: float32 or float64.

    def __str__(self) -> str:
        lines = [f"{name}({', '.join(map(str, operands))})" for name, operands in self.statements]
        lines += [f"{torch_name(dtype)}({source})" for dtype, source in self.stores]
        return _DOUBLE * (self.precision == torch.float64) + "; ".join(lines)


@functools.lru_cache(maxsize=1024)
def parse(text: str) -> Code:
    """For text that the runtime has taken, as it does when it loads a program."""
    statements, stores = [], []
    for line in text.removeprefix(_DOUBLE).split("; "):
        name, _, listed = line.removesuffix(")").partition("(")
        operands = tuple(Register(word[0], int(word[1:])) for word in listed.split(", "))
        if isinstance(dtype := getattr(torch, name, None), torch.dtype):
            stores.append(Store(dtype, *operands))
        else:
            statements.append(Statement(name, operands))
    precision = torch.float64 if text.startswith(_DOUBLE) else torch.float32
    return Code(tuple(statements), tuple(stores), precision)
