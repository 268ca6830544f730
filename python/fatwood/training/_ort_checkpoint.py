"""Reads the checkpoints of onnxruntime.training 1.19, which are FlatBuffers.

The flatbuffers package checks no bounds, and these six tables need little of it.
"""

import math
import struct
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from fatwood._build import FormatError

# By ONNX's numbers.
_TYPES = {
    1: torch.float32,
    2: torch.uint8,
    3: torch.int8,
    5: torch.int16,
    6: torch.int32,
    7: torch.int64,
    9: torch.bool,
    10: torch.float16,
    11: torch.float64,
    16: torch.bfloat16,
}
_MOMENTS = {"momentum0": "exp_avg", "momentum1": "exp_avg_sq"}


class _Buffer:
    def __init__(self, data: bytes) -> None:
        self._data = memoryview(data)
        self._left = 2 * len(data)  # Tables may share parts, which must not multiply the work.

    def number(self, form: str, at: int) -> Any:
        return struct.unpack(f"<{form}", self.part(at, struct.calcsize(f"<{form}")))[0]

    def part(self, at: int, size: int) -> memoryview:
        if not 0 <= at <= len(self._data) - size:
            raise ValueError("It is cut short or damaged.")
        return self._data[at : at + size]

    def spend(self, size: int) -> None:
        self._left -= size
        if self._left < 0:
            raise ValueError("It is damaged: its parts overlap.")


class _Table:
    """Fields go by their numbers in the schema."""

    def __init__(self, buffer: _Buffer, reference: int) -> None:
        self._buffer = buffer
        self._at = reference + buffer.number("I", reference)
        self._fields = self._at - buffer.number("i", self._at)

    def _place(self, field: int) -> int:
        has_entry = 4 + 2 * field < self._buffer.number("H", self._fields)
        offset = has_entry and self._buffer.number("H", self._fields + 4 + 2 * field)
        return int(offset and self._at + offset)

    def number(self, field: int, form: str, default: int = 0) -> Any:
        return self._buffer.number(form, at) if (at := self._place(field)) else default

    def _vector(self, field: int, width: int) -> tuple[int, memoryview]:
        if not (at := self._place(field)):
            return 0, memoryview(b"")
        at += self._buffer.number("I", at)
        items = self._buffer.part(at + 4, self._buffer.number("I", at) * width)
        self._buffer.spend(len(items))
        return at + 4, items

    def bytes(self, field: int, width: int = 1) -> memoryview:
        return self._vector(field, width)[1]

    def text(self, field: int) -> str:
        return str(self.bytes(field), "utf-8")

    def table(self, field: int) -> "_Table | None":
        return _Table(self._buffer, at) if (at := self._place(field)) else None

    def tables(self, field: int) -> Iterator["_Table"]:
        first, items = self._vector(field, 4)
        return (_Table(self._buffer, first + at) for at in range(0, len(items), 4))


@dataclass
class Contents:
    weights: list[tuple[str, str, torch.Tensor]]  # Each with its name and its role.
    properties: dict[str, Any]
    optimizer: tuple[int, float, dict[str, torch.Tensor]] | None  # Steps, rate and moments.


def _tensor(table: _Table, external: Path) -> torch.Tensor:
    shape = [size for (size,) in struct.iter_unpack("<q", table.bytes(2, 8))]
    dtype, offset = _TYPES.get(table.number(3, "i")), table.number(6, "q", -1)
    if not dtype or len(shape) > 64 or not all(0 <= size < 2**40 for size in shape):
        raise ValueError(f"Its tensor {table.text(0)!r} has a type or a shape that is unknown.")
    size, data = math.prod(shape) * dtype.itemsize, bytearray(table.bytes(4))
    if offset >= 0:
        if not external.is_file() or offset + size > external.stat().st_size:
            raise ValueError(f"It needs all of {external.name}, beside it.")
        with external.open("rb") as file:
            file.seek(offset)
            data = bytearray(file.read(size))
    if len(data) != size:
        raise ValueError(f"Its tensor {table.text(0)!r} has {len(data)} bytes, and needs {size}.")
    return (torch.frombuffer(data, dtype=dtype) if size else torch.empty(0, dtype=dtype)).view(
        shape
    )


def _contents(root: _Table, external: Path) -> Contents:
    module, bag, groups = root.table(1), root.table(3), list(root.tables(2))
    if root.number(0, "i") not in (1, 2) or not module or len(groups) > 1:
        raise ValueError("It is damaged, or from another release of onnxruntime than 1.19.")
    if module.number(2, "?"):
        raise ValueError("It is a nominal checkpoint, which has no weights. Use the full one.")
    weights = [
        (each.text(0), role, _tensor(each, external))
        for field, role in enumerate(["parameter", "frozen"])
        for each in module.tables(field)
    ]
    found = Contents(weights, {}, None)
    if bag:
        found.properties |= {each.text(0): each.number(1, "q") for each in bag.tables(0)}
        found.properties |= {each.text(0): float(each.number(1, "f")) for each in bag.tables(1)}
        found.properties |= {each.text(0): each.text(1) for each in bag.tables(2)}
    for group in groups:
        moments = {
            f"{_MOMENTS.get(each.text(0), 'unknown')}/{state.text(0)}": _tensor(each, external)
            for state in group.tables(3)
            for each in state.tables(1)
        }
        steps, rate = group.number(1, "q"), float(group.number(2, "f"))
        if not (0 <= steps < 2**62 and 0 <= rate < math.inf):
            raise ValueError("Its optimizer's state is damaged.")
        found.optimizer = steps, rate, moments
    return found


def read(path: Path) -> Contents:
    try:
        return _contents(_Table(_Buffer(path.read_bytes()), 0), path.with_name(f"{path.name}.data"))
    except (RuntimeError, ValueError) as error:
        raise FormatError(f"Cannot import onnxruntime's checkpoint `{path}`. {error}") from None
