"""Finds the quickest way from one layout to another, as hops that each change one axis."""

import math
from typing import NamedTuple

import numpy as np

from fatwood.distributed._costs import Costs, Link
from fatwood.distributed._layout import BROADCAST, PARTIAL, Codes, Shape
from fatwood.distributed._planning.mesh import layouts_of

FIRST = -3  # As a hop's source: the ranks differ, and the first one's tensor counts.

_NODES = 3  # For a hop: its result's memory, its start and its wait.
_PERMUTING = 4  # As many passes over memory as a transposing copy is worth.


class Hop(NamedTuple):
    axis: int
    source: int
    target: int

    @property
    def collective(self) -> str | None:
        """None if each rank has what it needs."""
        if self.source == FIRST:
            return "broadcast"
        if self.source == BROADCAST or self.target == PARTIAL:
            return None
        if self.source == PARTIAL:
            return "all_reduce" if self.target == BROADCAST else "reduce_scatter"
        return "all_gather" if self.target == BROADCAST else "all_to_all"

    @property
    def is_strided(self) -> bool:
        """Whether its shares must be packed to travel."""
        return max(self.source, self.target) > 0

    def received(self, whole: float, count: int) -> float:
        """The bytes that a rank gets, of a tensor that has `whole` along this axis."""
        times = {None: 0, "all_reduce": 2, "all_to_all": 1 / count}.get(self.collective, 1)
        return times * whole * (count - 1) / count

    def copied(self, whole: float, count: int) -> float:
        """The bytes that a rank reads and writes beside that."""
        if not self.collective:
            return 2 * whole / (count if self.target >= 0 else 1)
        return self.is_strided * whole * (4 / count if self.collective == "all_to_all" else 2)


def bucket_bytes(link: Link) -> float:
    """Small tensors travel together, until latency is only a tenth of their transfer."""
    return min(9 * link.latency * link.bandwidth, 25 << 20)


def is_small(size: float, link: Link, costs: Costs) -> bool:
    """Whether copying it into a bucket and out again is quicker than a start of its own."""
    return size < bucket_bytes(link) and 4 * size / costs.memory_bandwidth < link.latency


def _hops_from(codes: Codes, known: dict[Codes, int]) -> list[tuple[Hop, int]]:
    """A later axis splits the pieces of an earlier one, which then cannot change under it."""
    found = []
    for other, index in known.items():
        axes = [axis for axis, code in enumerate(codes) if code != other[axis]]
        if len(axes) == 1:
            hop = Hop(axes[0], codes[axes[0]], other[axes[0]])
            if not any(code >= 0 and code in hop[1:] for code in codes[hop.axis + 1 :]):
                found.append((hop, index))
    return found


class Routes:
    """Among the layouts of one tensor, on that many ranks along each axis.

    `hidden` is for a tensor that travels while the ranks compute, and may share a bucket. It is
    the share of its time on a link that then costs nothing. One that `is_permuted` is a view with
    its dimensions out of order, which is slow to pack.
    """

    def __init__(
        self,
        costs: Costs,
        shape: Shape,
        width: int,
        counts: Shape,
        hidden: float | None,
        is_permuted: bool = False,
    ) -> None:
        layouts = layouts_of(shape, counts, True)
        self.places = {codes: i for i, codes in enumerate(layouts)}
        self._hops: dict[tuple[int, int], Hop] = {}
        times = np.where(np.eye(len(layouts), dtype=bool), 0, np.inf)
        for i, codes in enumerate(layouts):
            for hop, j in _hops_from(codes, self.places):
                others = (n for a, n in enumerate(counts) if a != hop.axis and codes[a] >= 0)
                whole = math.prod(shape) * width / math.prod(others)
                count, link = counts[hop.axis], costs.links[hop.axis]
                received, latency = hop.received(whole, count), link.latency
                if hidden is None:
                    latency += costs.skew
                elif is_small(whole, link, costs):
                    latency *= whole / bucket_bytes(link)
                on_link = (received / link.bandwidth + latency * bool(received)) * (
                    1 - (hidden or 0)
                )
                copied = hop.copied(whole, count) + is_permuted * _PERMUTING * whole
                own = copied / costs.memory_bandwidth + _NODES * costs.node
                times[i, j], self._hops[i, j] = on_link + own, hop
        self._next = np.tile(np.arange(len(layouts)), (len(layouts), 1))
        for k in range(len(layouts)):  # Floyd and Warshall's.
            through = times[:, k, None] + times[k]
            is_better = through < times * (1 - 1e-9)
            times = np.where(is_better, through, times)
            self._next = np.where(is_better, self._next[:, k, None], self._next)
        self.times = times

    def hops(self, source: Codes, target: Codes) -> list[Hop]:
        found, here, end = [], self.places[source], self.places[target]
        while here != end:
            found.append(self._hops[here, later := int(self._next[here, end])])
            here = later
        return found
