"""Passes a batch through a pipeline's stages: in parts, one forward and one backward in turn."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

import torch

from fatwood import _C
from fatwood._graph import Graph, Value
from fatwood.distributed import _job
from fatwood.distributed._layout import balanced
from fatwood.distributed._planning import micro
from fatwood.distributed._planning.channel import Channel
from fatwood.distributed._planning.stages import PASSED, SENDS_UNDER_WAY
from fatwood.distributed._sizes import Symbols, shape_at
from fatwood.profiler import span


@dataclass(frozen=True, eq=False)
class Part:
    """A micro-batch. If a short batch leaves it no row it takes one, and does not count."""

    start: int
    rows: int
    counts: bool
    symbols: Symbols


class Batch:
    """`count` is that of the parts that count."""

    def __init__(self, step: micro.MicroStep | None, symbols: Symbols, parts: int) -> None:
        self._step, self.symbols = step, symbols
        self._rows = symbols[step.batch[0]] if step else 1
        self.count = min(parts, self._rows)
        runs = [balanced((0, self._rows), parts, index) for index in range(parts)]
        self.parts = [self._part(start, stop) for start, stop in runs]

    def _part(self, start: int, stop: int) -> Part:
        rows = max(stop - start, 1)
        symbols = {**self.symbols, micro.ROWS: rows} if self._step else self.symbols
        return Part(start % self._rows, rows, start < stop, symbols)

    def cut(self, whole: torch.Tensor, dim: int, part: Part) -> torch.Tensor:
        each = whole.shape[dim] // self._rows
        return whole.narrow(dim, part.start * each, part.rows * each)

    def inputs_of(
        self, part: Part, inputs: Sequence[torch.Tensor], is_last: bool, device: torch.device
    ) -> list[torch.Tensor]:
        if not self._step:
            return list(inputs)
        pairs = list(zip(inputs, self._step.cuts, strict=True))
        own = [x if dim is None else self.cut(x, dim, part) for x, dim in pairs]
        flag = torch.full((), is_last, device=device)
        return [*own, *(x for x, dim in pairs if dim is not None), flag]


class Results:
    """The whole batch's. One with rows is joined along them, and any other is the parts' mean."""

    def __init__(
        self,
        batch: Batch,
        values: Sequence[Value],
        joins: Sequence[int | None] | None,
        device: torch.device,
    ) -> None:
        """`joins` has each one's dimension of rows, or is None for a batch that is not cut."""
        self._batch, self._values, self._joins = batch, values, joins or [None] * len(values)
        self._means = [joins is not None and dim is None for dim in self._joins]
        self._sums = [
            torch.zeros(
                shape_at(value.shape, batch.symbols),
                dtype=torch.promote_types(value.dtype, torch.float64 if is_mean else torch.uint8),
                device=device,
            )
            for value, is_mean in zip(values, self._means, strict=True)
        ]

    def add(self, part: Part, outputs: Sequence[torch.Tensor]) -> None:
        for total, dim, output in zip(self._sums, self._joins, outputs, strict=False):
            place = total if dim is None else self._batch.cut(total, dim, part)
            place += output.to(place.device)

    def joined(self, ranks: Sequence[int]) -> list[torch.Tensor]:
        with span("wait"):
            sums = [torch.ops.fatwood_comm.all_reduce(each, ranks, False) for each in self._sums]
        for total, value, is_mean in zip(sums, self._values, self._means, strict=True):
            if is_mean:
                total.div_(self._batch.count)
            if is_mean and not (value.dtype.is_floating_point or value.dtype.is_complex):
                total.round_()
        return [total.to(value.dtype) for total, value in zip(sums, self._values, strict=True)]


def schedule(stage: int, count: int, micro_batches: int) -> Iterator[tuple[str, int]]:
    """A stage has at most as many micro-batches under way as there are stages from it on."""
    ahead = min(count - stage - 1, micro_batches)
    yield from (("forward", i) for i in range(ahead))
    for i in range(micro_batches):
        if i + ahead < micro_batches:
            yield "forward", i + ahead
        yield "backward", i


class Relay:
    """This rank's stage in one line of ranks, which has one for each stage."""

    def __init__(self, stage: Graph, ranks: Sequence[int], device: torch.device) -> None:
        self._stage, self._index, self._count = stage, ranks.index(_job.rank()), len(ranks)
        self._channels = {}  # By their direction, and the stage at the other end.
        for other in (x for x in (self._index - 1, self._index + 1) if 0 <= x < len(ranks)):
            first, second = (ranks[i] for i in sorted((self._index, other)))
            self._channels["forward", other] = Channel(first, second, "forward", device)
            self._channels["backward", other] = Channel(second, first, "backward", device)

    def _channel(self, phase: str, way: int) -> Channel | None:
        """With a `way` of 1 to the stage that follows in that phase, and -1 from the one before."""
        return self._channels.get((phase, self._index + (way if phase == "forward" else -way)))

    def _arrivals(self, phase: str, part: Part) -> list[torch.Tensor]:
        if not (source := self._channel(phase, -1)):
            return []
        inputs = self._stage.stages[phase == "backward"].inputs
        values = [given.value for given in inputs if given.name.startswith(PASSED)]
        return source.receive([replace(x, shape=shape_at(x.shape, part.symbols)) for x in values])

    def run(
        self,
        parts: Sequence[Part],
        start: Callable[[int], tuple[_C.RankRun, list[torch.Tensor]]],
        take: Callable[[Part, list[torch.Tensor]], None],
        title: str,
        goes_back: bool,
    ) -> None:
        """`start` gives the nth part's run and inputs. `take` gets the last stage's outputs."""
        runs = {}
        for phase, turn in schedule(self._index, self._count, len(parts)):
            part, is_forward = parts[turn], phase == "forward"
            if not (is_forward or goes_back):
                continue
            given = self._arrivals(phase, part)
            with span(f"stage {self._index} {title if is_forward else phase} {turn}"):
                if is_forward:
                    runs[turn], inputs = start(turn)
                    given = inputs + given
                leaving = runs[turn].next_stage(given)
                if not (is_forward and goes_back):
                    del runs[turn]
            if target := self._channel(phase, 1):
                target.send(leaving)
                target.settle(SENDS_UNDER_WAY)
            elif is_forward and part.counts:
                take(part, leaving)
        for channel in self._channels.values():
            channel.settle()
