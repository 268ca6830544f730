"""The ranks that share one graph.

They all get the same program, in which a rank's place along each axis is a symbol. So whatever
passes do to it, its collectives come in one order on every rank.
"""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass

from fatwood._graph.expressions import Expression
from fatwood.distributed import _sizes
from fatwood.distributed._costs import Costs
from fatwood.distributed._layout import BROADCAST, PARTIAL, Codes, Placement, Shape
from fatwood.distributed._planning.factors import finer


def place_along(axis: int) -> str:
    return f"plan/place{axis}"


def layouts_of(shape: Shape, counts: Shape, with_sums: bool) -> list[Codes]:
    """Those that leave no rank with nothing. The first is all broadcast."""
    single = [BROADCAST, *range(len(shape)), *[PARTIAL] * with_sums]
    return [
        codes
        for codes in itertools.product(*(single if count > 1 else single[:1] for count in counts))
        if all(
            shape[code] >= math.prod(n for n, c in zip(counts, codes, strict=True) if c == code)
            for code in codes
            if code >= 0
        )
    ]


@dataclass(frozen=True)
class Mesh:
    """For a pipeline's stage, it has `micro_batches`, and the first axis is that of the replicas.

    Each of those has micro-batches of its own. So only what follows from the weights alone can be
    split along that axis, and a gradient is a partial sum there.
    """

    placement: Placement
    costs: Costs
    micro_batches: int = 0
    under_way: int = 1  # The most that wait for their backward pass.

    @property
    def shape(self) -> Shape:
        return self.placement.shape

    @property
    def sharing_rows(self) -> Shape:
        """Along each axis, the number of ranks that work on the same batch."""
        return (1, *self.shape[1:]) if self.micro_batches else self.shape

    @property
    def has_replicas(self) -> bool:
        return self.sharing_rows != self.shape

    def places_of(self, rank: int) -> dict[str, int]:
        """The first rank has the largest piece of everything."""
        return {place_along(axis): x for axis, x in enumerate(self.placement._position(rank))}

    def share(self, size: Expression, axis: int) -> Expression:
        count = self.shape[axis]
        if isinstance(size, int) and size % count == 0:
            return size // count
        return "//", ("+", size, count - 1, ("*", -1, place_along(axis))), count

    def start(self, size: Expression, axis: int) -> Expression:
        """Where this rank's share begins."""
        count, place = self.shape[axis], place_along(axis)
        return "+", ("*", place, ("//", size, count)), ("min", place, ("%", size, count))

    def piece(self, whole: Sequence[Expression], codes: Codes) -> list[Expression]:
        """As `Layout.local_shape`."""
        sizes = list(whole)
        for axis, code in enumerate(codes):
            if code >= 0:
                sizes[code] = self.share(sizes[code], axis)
        return sizes

    def coarse_piece(
        self, factored: Sequence[Sequence[Expression]], codes: Codes
    ) -> list[Expression]:
        """The same, with each dimension's factors multiplied."""
        sizes = iter(self.piece(finer(factored), codes))
        return [_sizes.product([next(sizes) for _ in own]) for own in factored]
