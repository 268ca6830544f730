"""Estimates of time, from the speeds of a rank and of the links between ranks."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from fatwood.distributed._layout import BROADCAST, PARTIAL, Codes, Placement, Shape

Times = NDArray[np.float64]


def _check_speeds(**speeds: float) -> None:
    for name, speed in speeds.items():
        if not 0 < speed < math.inf:
            raise ValueError(f"{name} is {speed}, and must be finite and above 0.")


@dataclass(frozen=True, kw_only=True)
class Link:
    """The bytes a second that a rank receives in a collective, and the seconds to start one."""

    bandwidth: float
    latency: float = 0.0

    def __post_init__(self) -> None:
        _check_speeds(bandwidth=self.bandwidth)
        if not 0 <= self.latency < math.inf:
            raise ValueError(f"latency is {self.latency}, and must be finite and at least 0.")


@dataclass(frozen=True, kw_only=True)
class Costs:
    """A rank's operations and bytes of memory a second, and a link for each axis or for all."""

    flops: float
    memory_bandwidth: float
    links: Sequence[Link]

    def __post_init__(self) -> None:
        _check_speeds(flops=self.flops, memory_bandwidth=self.memory_bandwidth)
        links = (self.links,) if isinstance(self.links, Link) else tuple(self.links)
        if not links or not all(isinstance(each, Link) for each in links):
            raise TypeError(f"links is {self.links!r}. Give a Link for each axis, or one for all.")
        object.__setattr__(self, "links", links)


_TYPICAL = {
    "cpu": Costs(flops=5e10, memory_bandwidth=1e10, links=[Link(bandwidth=1e9, latency=1e-4)]),
    "cuda": Costs(flops=1e14, memory_bandwidth=2e12, links=[Link(bandwidth=5e10, latency=2e-5)]),
}


def costs_for(placement: Placement, given: Costs | None = None) -> Costs:
    """With a link for each axis."""
    costs, axes = given or _TYPICAL[placement.type], len(placement.shape)
    if len(costs.links) not in (1, axes):
        raise ValueError(f"There are {len(costs.links)} links, and {placement} has {axes} axes.")
    links = [*costs.links] * (axes // len(costs.links))
    return Costs(flops=costs.flops, memory_bandwidth=costs.memory_bandwidth, links=links)


def boxing_times(
    size: int, mesh: Shape, costs: Costs, sources: Sequence[Codes], targets: Sequence[Codes]
) -> Times:
    """For a tensor of `size` bytes, from each of those layouts to each of those.

    It changes one axis at a time, in the better order, with collectives as rings.
    """
    before, after = np.broadcast_arrays(np.array(sources)[:, None], np.array(targets)[None])
    counts = np.array(mesh)
    wanted = size / np.where(after >= 0, counts, 1).prod(-1)
    slowest = min(link.bandwidth for link in costs.links)
    totals = []
    for order in itertools.permutations(range(len(mesh))):
        now, total = before.copy(), np.zeros(wanted.shape)
        for axis in order:
            old, new, count, link = (
                before[..., axis],
                after[..., axis],
                mesh[axis],
                costs.links[axis],
            )
            now[..., axis] = BROADCAST
            whole = size / np.where(now >= 0, counts, 1).prod(-1)  # What a row or a column has.
            times_over = np.select(
                [(old == new) | (old == BROADCAST) | (new == PARTIAL), old == PARTIAL, new >= 0],
                [0, np.where(new == BROADCAST, 2, 1), 1 / count],
                1,
            )
            seconds = times_over * whole * (count - 1) / count / link.bandwidth
            # The second axis's pieces shift if the first starts or stops splitting their dimension.
            inner = now[..., -1]
            shifts = (old != new) & (inner >= 0) & ((inner == old) | (inner == new))
            seconds = seconds + shifts * wanted / slowest
            total += seconds + (seconds > 0) * link.latency
            now[..., axis] = new
        totals.append(total)
    copies = (before != after).any(-1) * (2 * wanted / costs.memory_bandwidth)
    times: Times = np.min(totals, axis=0) + copies
    return times
