"""Estimates of time, from the speeds of a rank and of the links between ranks."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from fatwood.distributed._layout import BROADCAST, PARTIAL, Codes, Placement, Shape

Times = NDArray[np.float64]


def _check_speeds(**speeds: float) -> None:
    for name, speed in speeds.items():
        if not 0 < speed < math.inf:
            raise ValueError(f"{name} is {speed}, and must be finite and above 0.")


def _check_delays(**delays: float) -> None:
    for name, delay in delays.items():
        if not 0 <= delay < math.inf:
            raise ValueError(f"{name} is {delay}, and must be finite and at least 0.")


@dataclass(frozen=True, kw_only=True)
class Link:
    """The bytes a second that a rank receives in a collective, and the seconds to start one."""

    bandwidth: float
    latency: float = 0.0

    def __post_init__(self) -> None:
        _check_speeds(bandwidth=self.bandwidth)
        _check_delays(latency=self.latency)


@dataclass(frozen=True, kw_only=True)
class Costs:
    """The speeds that a plan is made for.

    Attributes:
        flops: A rank's operations a second, in matrix products.
        memory_bandwidth: The bytes a second that it reads and writes.
        links: One for each axis, or one for all.
        node: The seconds that running any op takes, beside its work.
        overlap: The share of a transfer's time in which a rank computes at full speed.
        skew: The seconds by which the slowest rank comes later to a transfer.
    """

    flops: float
    memory_bandwidth: float
    links: Sequence[Link]
    node: float = 1e-6
    overlap: float = 0.8
    skew: float = 0.0

    def __post_init__(self) -> None:
        _check_speeds(flops=self.flops, memory_bandwidth=self.memory_bandwidth)
        _check_delays(node=self.node, skew=self.skew)
        if not 0 <= self.overlap <= 1:
            raise ValueError(f"overlap is {self.overlap}, and must be a share from 0 to 1.")
        links = (self.links,) if isinstance(self.links, Link) else tuple(self.links)
        if not links or not all(isinstance(each, Link) for each in links):
            raise TypeError(f"links is {self.links!r}. Give a Link for each axis, or one for all.")
        object.__setattr__(self, "links", links)


_TYPICAL = {
    "cpu": Costs(
        flops=5e10, memory_bandwidth=1e10, links=[Link(bandwidth=1e9, latency=1e-4)], overlap=0.2
    ),
    "cuda": Costs(flops=1e14, memory_bandwidth=2e12, links=[Link(bandwidth=5e10, latency=2e-5)]),
}


def costs_for(placement: Placement, given: Costs | None = None) -> Costs:
    """With a link for each axis."""
    costs, axes = given or _TYPICAL[placement.type], len(placement.shape)
    if len(costs.links) not in (1, axes):
        raise ValueError(f"There are {len(costs.links)} links, and {placement} has {axes} axes.")
    links = [*costs.links] * (axes // len(costs.links))
    return replace(costs, links=links)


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
