"""Cuts each dimension into the factors that reshapes anywhere in the step make of it.

A transformer's rows are sequence x batch, and its projections are 3 x heads x width. Splitting the
batch or the heads is then no run of that dimension. It is a plain split of the tensor seen with a
dimension for each factor, so plans choose layouts for that finer shape.
"""

import itertools
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import TypeVar

import torch

from fatwood._graph import Value
from fatwood.distributed._layout import ABSENT, Layout, Shape, brief
from fatwood.distributed._patterns import Pattern
from fatwood.distributed._signatures import Split

T = TypeVar("T")
Factored = tuple[Shape, ...]  # The factors of each dimension, the outermost first.
Use = tuple[Pattern, Sequence[Value]]  # A pattern, and the value of each of its tensors.


def finer(factored: Iterable[Iterable[T]]) -> tuple[T, ...]:
    return tuple(size for factors in factored for size in factors)


def factor(
    shapes: Mapping[Value, Shape], uses: Sequence[Use], settled: Mapping[Value, Factored]
) -> dict[Value, Factored]:
    """The values in `settled` keep the factors that they have there."""
    # A cut is the product of the factors before it. Those of a dimension divide one another.
    cuts = {value: [{1, size or 1} for size in shape] for value, shape in shapes.items()}
    for value, factored in settled.items():
        cuts[value] = [{1, *itertools.accumulate(filter(None, x), int.__mul__)} for x in factored]
    closed = {id(own) for value in settled for own in cuts[value]}
    labels = [
        (size, [(cuts[values[tensor]][dim], outer) for tensor, dim, outer in places])
        for pattern, values in uses
        for _, size, places in pattern.labels
    ]
    has_changed = True
    while has_changed:
        has_changed = False
        for size, places in labels:
            inside = {
                cut // outer
                for own, outer in places
                for cut in own
                if cut % outer == 0 and size * outer % cut == 0
            }
            for (own, outer), cut in itertools.product(places, [1, size, *sorted(inside)]):
                new = cut * outer
                is_open = new not in own and id(own) not in closed
                if is_open and all(new % old == 0 or old % new == 0 for old in own):
                    own.add(new)
                    has_changed = True
        labels.reverse()
    return {
        value: tuple(
            tuple(b // a for a, b in itertools.pairwise(sorted(own))) if size > 1 else (size,)
            for own, size in zip(cuts[value], shape, strict=True)
        )
        for value, shape in shapes.items()
    }


def _positions(factored: Factored, dim: int, outer: int) -> dict[tuple[Fraction, int], int]:
    """Each factor's in the finer shape, by the product of those from `outer` on, and its size."""
    first, factors = len(finer(factored[:dim])), factored[dim]
    return {(Fraction(math.prod(factors[:i]), outer), n): first + i for i, n in enumerate(factors)}


def splits_of(pattern: Pattern, tensors: Sequence[Factored]) -> Iterator[Split]:
    """One for each factor of a label that is a factor in every tensor with that label."""
    for label, size, places in pattern.labels:
        found = {tensor: _positions(tensors[tensor], dim, outer) for tensor, dim, outer in places}
        for before, extent in found[places[0][0]]:
            is_inside = before % 1 == 0 and size % (before * extent) == 0
            if is_inside and all((before, extent) in each for each in found.values()):
                yield Split(label, extent, {t: each[before, extent] for t, each in found.items()})


@dataclass(frozen=True)
class Tiling:
    """A tensor's layout in its finer shape. A rank's piece has the tensor's own dimensions."""

    factored: Factored
    layout: Layout

    @classmethod
    def plain(cls, layout: Layout) -> "Tiling":
        return cls(tuple((size,) for size in layout.shape), layout)

    @property
    def shape(self) -> Shape:
        return tuple(map(math.prod, self.factored))

    def local_shape(self, rank: int) -> Shape:
        if self.layout.piece(rank) is None:
            return ABSENT
        sizes = iter(self.layout.local_shape(rank))
        return tuple(math.prod(next(sizes) for _ in factors) for factors in self.factored)

    def cut(self, whole: torch.Tensor, rank: int) -> torch.Tensor:
        piece = self.layout.piece(rank)
        assert piece
        box = tuple(slice(*run) for run in piece.box)
        return whole.reshape(self.layout.shape)[box].reshape(self.local_shape(rank))

    def _places(self) -> list[tuple[int, int]]:
        return [(dim, i) for dim, factors in enumerate(self.factored) for i in range(len(factors))]

    def coarse_codes(self) -> tuple[int, ...]:
        """With the tensor's own dimensions in place of their factors."""
        return tuple(self._places()[code][0] if code >= 0 else code for code in self.layout.codes)

    def as_layout(self) -> Layout | None:
        """A layout of the tensor's own shape with the same pieces, if there is one."""
        coarse = Layout(self.shape, self.layout.placement, self.coarse_codes())
        mesh, codes = self.layout.placement.shape, self.layout.codes
        for code in (code for code in codes if code >= 0):
            (dim, i), size = self._places()[code], self.layout.shape[code]
            ranks = math.prod(n for n, other in zip(mesh, codes, strict=True) if other == code)
            if i or (size != self.shape[dim] and size % ranks):
                return None
        return coarse

    def __str__(self) -> str:
        """As in S0(3x[4]x16),B for a split of the second of a dimension's three factors."""
        texts = []
        for code, coarse in zip(self.layout.codes, self.coarse_codes(), strict=True):
            texts.append(brief((coarse,)))
            if code >= 0 and len(factors := self.factored[coarse]) > 1:
                chosen = self._places()[code][1]
                parts = (f"[{n}]" if i == chosen else str(n) for i, n in enumerate(factors))
                texts[-1] += f"({'x'.join(parts)})"
        return ",".join(texts)
