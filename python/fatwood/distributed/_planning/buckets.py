"""Gradients that only need adding up across ranks share an all-reduce, and so its latency."""

import collections
import dataclasses
from collections.abc import Mapping, Sequence

import numpy as np
import torch

from fatwood import _C
from fatwood.distributed import _costs
from fatwood.distributed._costs import Costs, Link, Times
from fatwood.distributed._layout import BROADCAST, PARTIAL, Codes, Layout, Shape

_BYTES = 25 << 20

Ranks = tuple[int, ...]


def _only_adds(source: Codes, target: Codes) -> bool:
    changes = {pair for pair in zip(source, target, strict=True) if pair[0] != pair[1]}
    return changes == {(PARTIAL, BROADCAST)}


def boxing_times(size: int, mesh: Shape, costs: Costs, layouts: Sequence[Codes]) -> Times:
    """For a gradient, which pays its share of a full bucket's latency."""
    share = min(size / _BYTES, 1)
    links = [Link(bandwidth=x.bandwidth, latency=x.latency * share) for x in costs.links]
    bucketed, alone = (
        _costs.boxing_times(size, mesh, each, layouts, layouts)
        for each in (dataclasses.replace(costs, links=links), costs)
    )
    return np.where([[_only_adds(a, b) for b in layouts] for a in layouts], bucketed, alone)


def adders(source: Layout, target: Layout, rank: int) -> Ranks:
    """The ranks whose terms that rank adds up, or none if the boxing is more than a sum."""
    if not _only_adds(source.codes, target.codes):
        return ()
    grid = np.array(source.placement.ranks)
    places = zip(np.argwhere(grid == rank)[0], source.codes, target.codes, strict=True)
    line = grid[tuple(place if old == new else slice(None) for place, old, new in places)]
    return tuple(sorted(line.ravel().tolist()))


def fill(gradients: Mapping[str, tuple[Ranks, torch.Tensor]]) -> list[tuple[Ranks, list[str]]]:
    """Ranks that list their gradients in one order get the buckets in one, so none deadlocks."""
    by_ranks = collections.defaultdict(list)
    for name, (ranks, _) in gradients.items():
        by_ranks[ranks].append(name)
    buckets = [
        (ranks, [names[i] for i in bucket])
        for ranks, names in by_ranks.items()
        for bucket in _C.buckets_of([gradients[name][1] for name in names], _BYTES)
    ]
    places = {name: i for i, name in enumerate(gradients)}
    return sorted(buckets, key=lambda bucket: places[bucket[1][0]])
