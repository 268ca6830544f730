"""Placements, and the piece of a tensor that each rank holds."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from fatwood.distributed import sbp

# Inside the package, an axis's SBP is one of these, or the dimension that is split.
BROADCAST, PARTIAL = -1, -2

Codes = tuple[int, ...]  # One for each axis.
Shape = tuple[int, ...]
Box = tuple[tuple[int, int], ...]  # A start and a stop for each dimension.

ABSENT: Shape = (0,)  # The shape of what a rank outside the placement holds.


class Placement:
    """An array of ranks, and the type of device that they use: "cpu" or "cuda".

    It has one axis or two. A pipeline's may have three.
    """

    def __init__(self, type: str, ranks: Any) -> None:
        if type not in ("cpu", "cuda"):
            raise ValueError(f"A placement's type is 'cpu' or 'cuda', and this is {type!r}.")
        try:
            grid = np.asarray(ranks)
        except ValueError:
            grid = np.empty(0)
        if grid.ndim not in (1, 2, 3) or grid.dtype.kind not in "iu" or not grid.size:
            raise ValueError(
                f"The ranks are {ranks!r}. Give a list of integers, or a list of such lists that "
                "have one length."
            )
        if grid.min() < 0 or len(np.unique(grid)) < grid.size:
            raise ValueError(f"The ranks are {grid.tolist()}. Name each once, and none below 0.")
        self._type = type
        self._shape: Shape = grid.shape
        self._flat: tuple[int, ...] = tuple(grid.ravel().tolist())

    @property
    def type(self) -> str:
        return self._type

    @property
    def ranks(self) -> list[Any]:
        nested: list[Any] = np.reshape(self._flat, self._shape).tolist()
        return nested

    @property
    def shape(self) -> Shape:
        """The number of ranks along each axis."""
        return self._shape

    def _position(self, rank: int) -> Shape:
        """Its place along each axis."""
        return tuple(map(int, np.unravel_index(self._flat.index(rank), self._shape)))

    def _line(self, rank: int, axis: int) -> list[int]:
        """The ranks that differ from it only in their places along that axis."""
        places = (slice(None) if i == axis else x for i, x in enumerate(self._position(rank)))
        line: list[int] = np.reshape(self._flat, self._shape)[tuple(places)].tolist()
        return line

    def _key(self) -> tuple[str, Shape, Shape]:
        return self._type, self._shape, self._flat

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Placement) and self._key() == other._key()

    def __hash__(self) -> int:
        return hash(self._key())

    def __repr__(self) -> str:
        return f"placement({self._type!r}, {self.ranks})"


def checked(placement: Placement, most_axes: int = 2) -> Placement:
    if not isinstance(placement, Placement):
        raise TypeError(f"The placement is {placement!r}. Make one with `placement(type, ranks)`.")
    if len(placement.shape) > most_axes:
        raise ValueError("The placement has three axes, which only a pipeline takes. Use two.")
    return placement


def codes_of(given: Any, placement: Placement, dims: int) -> Codes:
    """From what a user gives for a tensor with that many dimensions."""
    items = list(given) if isinstance(given, list | tuple) else [given]
    if not all(isinstance(each, sbp.Sbp) for each in items):
        raise TypeError(
            f"The sbp is {given!r}. Use sbp.split(d), sbp.broadcast or sbp.partial_sum."
        )
    if len(items) != len(placement.shape):
        raise ValueError(
            f"The sbp is {given!r}, and {placement} has {len(placement.shape)} axes. Give one for "
            "each axis."
        )
    for each in items:
        if each.dim is not None and not -dims <= each.dim < dims:
            raise ValueError(f"{each} does not fit a tensor with {dims} dimensions.")
    named = {sbp.broadcast: BROADCAST, sbp.partial_sum: PARTIAL}
    return tuple(named[each] if each.dim is None else each.dim % dims for each in items)


def sbps_of(codes: Codes) -> tuple[sbp.Sbp, ...]:
    named = {BROADCAST: sbp.broadcast, PARTIAL: sbp.partial_sum}
    return tuple(named.get(code) or sbp.split(code) for code in codes)


def brief(codes: Codes) -> str:
    """As in S0,B."""
    return ",".join({BROADCAST: "B", PARTIAL: "P"}.get(code, f"S{code}") for code in codes)


def sizes_of(box: Box) -> Shape:
    return tuple(stop - start for start, stop in box)


def volume(box: Box) -> int:
    return math.prod(sizes_of(box))


def balanced(run: tuple[int, int], count: int, index: int) -> tuple[int, int]:
    size, larger = divmod(run[1] - run[0], count)
    start = run[0] + index * size + min(index, larger)
    return start, start + size + (index < larger)


def _chunk(run: tuple[int, int], count: int, index: int) -> tuple[int, int]:
    size = -((run[0] - run[1]) // count)
    return min(run[0] + index * size, run[1]), min(run[0] + (index + 1) * size, run[1])


def largest_piece(shape: Sequence[int], mesh: Shape, codes: Codes) -> int:
    """Its number of elements."""
    sizes = list(shape)
    for count, code in zip(mesh, codes, strict=True):
        if code >= 0:
            sizes[code] = -(-sizes[code] // count)
    return math.prod(sizes)


class Piece(NamedTuple):
    box: Box
    term: Shape  # Which term of a partial sum it is. Ranks with equal pieces hold equal values.


@dataclass(frozen=True)
class Layout:
    """If two axes split one dimension, the second splits each piece of the first."""

    shape: Shape
    placement: Placement
    codes: Codes
    chunked: bool = False  # Split as DTensor and torch.chunk do: 5 rows on 4 ranks are 2, 2, 1, 0.

    @classmethod
    def whole(cls, shape: Sequence[int], placement: Placement) -> "Layout":
        """Every rank holds all of it."""
        return cls(tuple(shape), placement, (BROADCAST,) * len(placement.shape))

    def _piece_at(self, position: Shape) -> Piece:
        box, term = [(0, size) for size in self.shape], []
        for code, count, index in zip(self.codes, self.placement.shape, position, strict=True):
            if code >= 0:
                box[code] = (_chunk if self.chunked else balanced)(box[code], count, index)
            elif code == PARTIAL:
                term.append(index)
        return Piece(tuple(box), tuple(term))

    def pieces(self) -> dict[int, Piece]:
        """By rank, in the placement's order."""
        positions = itertools.product(*map(range, self.placement.shape))
        return dict(zip(self.placement._flat, map(self._piece_at, positions), strict=True))

    def piece(self, rank: int) -> Piece | None:
        if rank not in self.placement._flat:
            return None
        return self._piece_at(self.placement._position(rank))

    def local_shape(self, rank: int) -> Shape:
        piece = self.piece(rank)
        return ABSENT if piece is None else sizes_of(piece.box)

    def is_first_holder(self, rank: int) -> bool:
        """Of its piece."""
        if rank not in self.placement._flat:
            return False
        places = zip(self.codes, self.placement._position(rank), strict=True)
        return not any(place for code, place in places if code == BROADCAST)

    def first_holders(self) -> dict[int, Piece]:
        """Each piece on only the first rank that holds it."""
        first = {piece: rank for rank, piece in reversed(self.pieces().items())}
        return {rank: piece for piece, rank in reversed(first.items())}

    def __str__(self) -> str:
        return f"{list(self.shape)} as {sbps_of(self.codes)} on {self.placement}"
