"""Reads a piece of a tensor from safetensors files, and no more of them than that takes."""

import json
import math
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from fatwood import _C
from fatwood.distributed._layout import Box, Shape

_MOST_HEADER_BYTES = 100_000_000  # As in the safetensors library.
_TYPES = {
    **{"BOOL": torch.bool, "U8": torch.uint8, "I8": torch.int8, "I16": torch.int16},
    **{"I32": torch.int32, "I64": torch.int64, "F16": torch.float16, "BF16": torch.bfloat16},
    **{"F32": torch.float32, "F64": torch.float64, "C64": torch.complex64},
    **{"U16": torch.uint16, "U32": torch.uint32, "U64": torch.uint64},
    **{"F8_E4M3": torch.float8_e4m3fn, "F8_E5M2": torch.float8_e5m2},
}

Indices = list[NDArray[np.intp]]  # For each dimension of a tensor, those that a piece has.


def all_of(shape: Shape) -> Indices:
    return [np.arange(size) for size in shape]


def indices_of(factored: Sequence[Sequence[int]], box: Box) -> Indices:
    """The box is in the shape that has a dimension for each factor."""
    runs = iter(box)
    return [
        np.arange(math.prod(own)).reshape(own)[tuple([slice(*next(runs)) for _ in own])].ravel()
        for own in factored
    ]


def as_words(tensor: torch.Tensor) -> NDArray[Any]:
    """A contiguous one's own memory, as unsigned integers, since numpy lacks some of its types."""
    raw = tensor.view(-1).view(torch.uint8).numpy() if tensor.numel() else np.empty(0, np.uint8)
    return raw.view(f"u{tensor.dtype.itemsize}").reshape(tensor.shape)


def _subscript(places: Sequence[NDArray[np.intp]]) -> Any:
    if all(each[-1] - each[0] == len(each) - 1 for each in places):
        return tuple(slice(each[0], each[-1] + 1) for each in places)
    return np.ix_(*places)


class Overlap:
    """Of two pieces of a tensor."""

    def __init__(self, target: Indices, source: Indices) -> None:
        self._shared = [
            np.intersect1d(a, b, assume_unique=True, return_indices=True)
            for a, b in zip(target, source, strict=True)
        ]
        self.size = math.prod(len(each[0]) for each in self._shared)

    def copy(self, target: torch.Tensor, source: NDArray[Any]) -> None:
        if self.size:
            to, at = (_subscript([each[side] for each in self._shared]) for side in (1, 2))
            as_words(target)[to] = source[at]


class Stored(NamedTuple):
    path: Path
    dtype: torch.dtype
    shape: Shape
    start: int

    def words(self) -> NDArray[Any]:
        """Mapped, so that only what is used is read."""
        kind, count = f"u{self.dtype.itemsize}", math.prod(self.shape)
        flat = np.memmap(self.path, kind, "r", self.start, (count,)) if count else np.empty(0, kind)
        return flat.reshape(self.shape)

    def read(self, wanted: Indices) -> torch.Tensor:
        piece = torch.empty([len(each) for each in wanted], dtype=self.dtype, device="cpu")
        Overlap(wanted, all_of(self.shape)).copy(piece, self.words())
        return piece


def _entries(path: Path, header: Any, start: int, size: int) -> Iterator[tuple[str, Stored]]:
    for name, entry in header.items():
        if name != "__metadata__":
            (first, last), shape = entry["data_offsets"], tuple(entry["shape"])
            stored = Stored(path, _TYPES[entry["dtype"]], shape, start + first)
            if (
                min(first, *shape, 0) < 0
                or last - first != math.prod(shape) * stored.dtype.itemsize
            ):
                raise ValueError(f"the shape of `{name}` does not fit its bytes")
            if start + last > size:
                raise ValueError("it is cut short")
            yield name, stored


def tensors_in(path: Path) -> dict[str, Stored]:
    with path.open("rb") as file:
        length = int.from_bytes(file.read(8), "little")
        try:
            header = json.loads(file.read(length) if length <= _MOST_HEADER_BYTES else b"")
            return dict(_entries(path, header, 8 + length, os.fstat(file.fileno()).st_size))
        except (AttributeError, LookupError, RecursionError, TypeError, ValueError) as error:
            raise _C.FormatError(
                f"Cannot load `{path}`. It is no whole safetensors file of types that torch has "
                f"({type(error).__name__}: {error}). Copy or download it again."
            ) from None


def pretrained(path: Path) -> dict[str, Stored]:
    """Those of one file, or of a model's folder as Hugging Face's libraries write it."""
    if not path.is_dir():
        return tensors_in(path)
    if not (index := path / "model.safetensors.index.json").exists():
        return tensors_in(path / "model.safetensors")
    try:
        files = [
            path / name for name in sorted({*json.loads(index.read_bytes())["weight_map"].values()})
        ]
    except (AttributeError, LookupError, RecursionError, TypeError, ValueError) as error:
        raise _C.FormatError(
            f"Cannot load `{index}`. It has no weight_map that names files ({error}). Download it "
            "again."
        ) from None
    return {name: stored for file in files for name, stored in tensors_in(file).items()}
