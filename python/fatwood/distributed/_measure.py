"""Measures the speeds that plans are made with."""

import statistics
import time
from collections.abc import Callable

import numpy as np
import torch

from fatwood.distributed import _job, _layout
from fatwood.distributed._costs import Costs, Link
from fatwood.distributed._layout import Placement


def _seconds(work: Callable[[], object], device: torch.device) -> float:
    """A mean, since a step pays for the slow calls too, and a busy link has many."""
    times = []
    for _ in range(25):
        start = time.perf_counter()
        work()
        if device.type == "cuda":
            torch.cuda.synchronize(device)
        times.append(time.perf_counter() - start)
    return statistics.fmean(times[1:])


def _link(ranks: list[int], large: torch.Tensor) -> list[float]:
    if len(ranks) == 1:
        return [0.0, 0.0]
    reduce = torch.ops.fatwood_comm.all_reduce
    latency = _seconds(lambda: reduce(large[:1], ranks, False), large.device)
    seconds = _seconds(lambda: reduce(large, ranks, False), large.device)
    received = 2 * large.nbytes * (len(ranks) - 1) / len(ranks)
    return [max(seconds - latency, seconds / 2) / received, latency]


def measure_costs(placement: Placement) -> Costs:
    """Times a float32 product, a copy, and all-reduces along each axis. Every rank calls this.

    All get the speeds of the slowest.
    """
    _job.check_ranks(_layout.checked(placement)._flat)
    _job.agree(f"measure_costs on {placement}", _job.everyone())
    own: list[float] = []
    if (rank := _job.rank()) in placement._flat:
        device = _job.device_for(placement.type)
        side = 4096 if device.type == "cuda" else 512
        square = torch.ones(side, side, dtype=torch.float32, device=device)
        large = square.flatten().repeat(4)
        own.append(_seconds(lambda: square @ square, device) / (2 * side**3))
        own.append(_seconds(large.clone, device) / (2 * large.nbytes))
        grid = np.array(placement.ranks)
        for axis in range(grid.ndim):
            lines = np.moveaxis(grid, axis, -1).reshape(-1, grid.shape[axis]).tolist()
            own += _link(next(sorted(line) for line in lines if rank in line), large)
    slowest = np.max([each for each in _job.gathered(own) if each], axis=0).tolist()
    links = [
        Link(bandwidth=1 / (per_byte or slowest[1]), latency=latency)
        for per_byte, latency in zip(slowest[2::2], slowest[3::2], strict=True)
    ]
    return Costs(flops=1 / slowest[0], memory_bandwidth=1 / slowest[1], links=links)
