"""Measures the speeds that plans are made with, on the executor that will run them."""

import time
from collections.abc import Callable, Sequence

import numpy as np
import torch

from fatwood import _C
from fatwood._graph import Builder, Given, file
from fatwood.distributed import _job, _layout
from fatwood.distributed._costs import Costs, Link
from fatwood.distributed._layout import Placement

_ROUNDS = 5
_LARGE = 1 << 22  # Elements. Several such tensors do not fit a cache.

_Work = Callable[[], object]


def _noise(shape: Sequence[int], device: torch.device) -> torch.Tensor:
    """A processor multiplies zeros with less power, and so at a higher clock rate."""
    generator = torch.Generator(device).manual_seed(0)
    values = torch.randn(tuple(shape), generator=generator, dtype=torch.float32, device=device)
    return values.div_(shape[-1] ** 0.5)


def _chain(
    op: str, shape: Sequence[int], others: list[torch.Tensor], device: torch.device
) -> _Work:
    """A program that applies the op to a tensor of that shape, with each of `others` in turn."""
    graph = Builder("training")
    graph.settings = {"direct": True}
    graph.begin_stage("forward")
    value = graph.add_given(Given("x", graph.value(torch.float32, shape)))
    for index, other in enumerate(others):
        weight, result = (
            graph.add_weight(str(index), "frozen", other),
            graph.value(value.dtype, shape),
        )
        graph.add_node(op, value, weight, results=[result])
        value = result
    graph.begin_stage("backward")
    program = _C.RankProgram(file.assemble(graph.build()), str(device), graph.tensors)
    first = _noise(shape, device)
    return lambda: program.start(0).next_stage([first])


class _Clock:
    """The ranks time each thing together, since in a step they share memory, cores and links."""

    def __init__(self, ranks: Sequence[int], device: torch.device) -> None:
        self._ranks, self._device = ranks, device

    def _now(self) -> float:
        if self._device.type == "cuda":
            torch.cuda.synchronize(self._device)
        return time.perf_counter()

    def seconds(self, work: _Work, calls: int = 1) -> float:
        """A mean, since a step pays for the slow calls too."""
        times = []
        for _ in range(1 + _ROUNDS):
            _job.agree("a measurement", self._ranks)
            start = self._now()
            for _ in range(calls):
                work()
            times.append((self._now() - start) / calls)
        return float(np.mean(times[1:]))


def _summing(tensors: Sequence[torch.Tensor], ranks: list[int], meanwhile: _Work = int) -> _Work:
    def work() -> None:
        ops = torch.ops.fatwood_comm
        tickets = [ops.start("all_reduce", [x], [x], [], [], ranks) for x in tensors]
        meanwhile()
        for ticket, tensor in zip(tickets, tensors, strict=True):
            ops.wait(ticket, [tensor], [tensor])

    return work


def _skew(clock: _Clock, work: _Work, meeting: _Work) -> float:
    """What the ranks lose by meeting after each piece of work, beside the meeting itself."""

    def both() -> None:
        work()
        meeting()

    return max(clock.seconds(both, 8) - clock.seconds(work, 8) - clock.seconds(meeting, 8), 0)


def _own_seconds(placement: Placement) -> list[float]:
    """For an operation, a byte, a node and the skew.

    Then for each axis: for a byte and a start, and the share of a transfer that holds up work.
    """
    device = _job.device_for(placement.type)
    clock = _Clock(placement._flat, device)
    rows, side = (4096, 4096) if device.type == "cuda" else (256, 1024)
    large = [torch.zeros(_LARGE, dtype=torch.float32, device=device) for _ in range(4)]
    squares = [_noise((side, side), device).transpose(0, i % 2) for i in range(12)]
    multiplying, briefly = (_chain("aten::mm", (rows, side), squares[:n], device) for n in (12, 4))
    working = clock.seconds(multiplying, 4)
    adding = clock.seconds(_chain("aten::add.Tensor", (_LARGE,), large, device), 4)
    nodes = clock.seconds(_chain("aten::add.Tensor", (1,), [large[0][:1]] * 500, device), 20)
    found = [working / (24 * rows * side**2), adding / (12 * large[0].nbytes), nodes / 500]
    found.append(_skew(clock, briefly, _summing([large[0][:1]], list(placement._flat))))

    grid = np.array(placement.ranks)
    for axis, count in enumerate(placement.shape):
        lines = np.moveaxis(grid, axis, -1).reshape(-1, count).tolist()
        line = next(line for line in lines if _job.rank() in line)
        if count == 1:
            found += [0.0, 0.0, 0.0]
            continue
        latency = clock.seconds(_summing([large[0][:1]], line), 20)
        alone = clock.seconds(_summing(large, line))
        both = clock.seconds(_summing(large, line, multiplying))
        received = 2 * 4 * large[0].nbytes * (count - 1) / count
        found += [alone / received, latency, (both - max(alone, working)) / min(alone, working)]
    return found


def measure_costs(placement: Placement) -> Costs:
    """Times float32 products, sums, and all-reduces along each axis. Every rank calls this.

    All get the speeds of the slowest.
    """
    _job.check_ranks(_layout.checked(placement, 3)._flat)
    _job.agree(f"measure_costs on {placement}", _job.everyone())
    own = _own_seconds(placement) if _job.rank() in placement._flat else []
    operation, byte, node, skew, *axes = np.max(
        [x for x in _job.gathered(own) if x], axis=0
    ).tolist()
    links = [
        Link(bandwidth=1 / (per_byte or byte), latency=latency)
        for per_byte, latency in zip(axes[::3], axes[1::3], strict=True)
    ]
    overlap = float(np.clip(1 - max(axes[2::3]), 0, 1))
    return Costs(
        flops=1 / operation,
        memory_bandwidth=1 / byte,
        links=links,
        node=node,
        overlap=overlap,
        skew=skew,
    )
