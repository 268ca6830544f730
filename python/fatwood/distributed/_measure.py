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

_ROUNDS = 9  # Each times everything, so that a slow moment spoils no figure.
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


def _summing(tensors: Sequence[torch.Tensor], ranks: list[int], meanwhile: _Work = int) -> _Work:
    def work() -> None:
        ops = torch.ops.fatwood_comm
        tickets = [ops.start("all_reduce", [x], [x], None, [], [], ranks) for x in tensors]
        meanwhile()
        for ticket, tensor in zip(tickets, tensors, strict=True):
            ops.wait(ticket, [tensor], [tensor], None)

    return work


class _Trials:
    """The ranks time each thing together, since in a step they share memory, cores and links."""

    def __init__(self, placement: Placement) -> None:
        self._ranks = list(placement._flat)
        self._device = device = _job.device_for(placement.type)
        rows, side = (4096, 4096) if device.type == "cuda" else (256, 1024)
        self._large = [torch.zeros(_LARGE, dtype=torch.float32, device=device) for _ in range(4)]
        self._tiny = [self._large[0][:1]]
        squares = [_noise((side, side), device).transpose(0, i % 2) for i in range(12)]
        self._flops = 2 * len(squares) * rows * side**2
        self._multiplying = _chain("aten::mm", (rows, side), squares, device)
        self._adding = _chain("aten::add.Tensor", (_LARGE,), self._large, device)
        self._stepping = _chain("aten::add.Tensor", (1,), self._tiny * 500, device)
        self._lines = [placement._line(_job.rank(), i) for i in range(len(placement.shape))]

    def _now(self) -> float:
        if self._device.type == "cuda":
            torch.cuda.synchronize(self._device)
        return time.perf_counter()

    def _seconds(self, work: _Work, calls: int = 1, before: _Work = int) -> float:
        _job.agree("a measurement", self._ranks)
        before()
        start = self._now()
        for _ in range(calls):
            work()
        return (self._now() - start) / calls

    def _link(self, line: list[int], working: float) -> list[float]:
        """The seconds for a byte and for a start, and the share of a transfer that stops work."""
        if len(line) == 1:
            return [0.0, 0.0, 0.0]
        latency = self._seconds(_summing(self._tiny, line), 20)
        alone = self._seconds(_summing(self._large, line))
        both = self._seconds(_summing(self._large, line, self._multiplying))
        received = 2 * sum(x.nbytes for x in self._large) * (len(line) - 1) / len(line)
        return [alone / received, latency, (both - max(alone, working)) / min(alone, working)]

    def round(self) -> list[float]:
        """The seconds for an operation, a byte, a node and the skew, and then each axis's link."""
        working, meeting = self._seconds(self._multiplying, 3), _summing(self._tiny, self._ranks)
        late = np.mean([self._seconds(meeting, 1, self._multiplying) for _ in range(3)])
        return [
            working / self._flops,
            self._seconds(self._adding, 4) / sum(3 * x.nbytes for x in self._large),
            self._seconds(self._stepping, 20) / 500,
            max(float(late) - self._seconds(meeting, 8), 0),
            *(figure for line in self._lines for figure in self._link(line, working)),
        ]


def measure_costs(placement: Placement) -> Costs:
    """Times float32 products, sums, and all-reduces along each axis. Every rank calls this.

    All get the speeds of the slowest.
    """
    _job.check_ranks(_layout.checked(placement, 3)._flat)
    _job.agree(f"measure_costs on {placement}", _job.everyone())
    own = []
    if _job.rank() in placement._flat:
        trials = _Trials(placement)
        own = np.median([trials.round() for _ in range(_ROUNDS)], axis=0).tolist()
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
