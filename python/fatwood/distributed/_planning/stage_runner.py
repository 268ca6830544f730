"""Runs one rank's stage of a pipeline, for a whole batch."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import torch

from fatwood import _C
from fatwood._graph import Value
from fatwood.distributed import _job, _sizes
from fatwood.distributed._layout import Placement
from fatwood.distributed._plan import Runner, Tensors
from fatwood.distributed._planning import lowering, passing, sums
from fatwood.distributed._planning.micro import MicroStep
from fatwood.distributed._planning.search import Found
from fatwood.distributed._planning.task import Task
from fatwood.profiler import span


@dataclass(frozen=True)
class Pipeline:
    """What its stages share."""

    placement: Placement  # Of stages, by replicas, by the ranks that share a replica's tensors.
    micro_batches: int
    micro: MicroStep | None  # None if the batch stays whole.
    outputs: Sequence[Value]

    def batch_of(self, symbols: _sizes.Symbols) -> passing.Batch:
        return passing.Batch(self.micro, symbols, self.micro_batches * self.placement.shape[1])


class StageRunner(Runner):
    def __init__(
        self,
        pipeline: Pipeline,
        task: Task,
        found: Found,
        holders: Mapping[str, Sequence[int]],
        pieces: Tensors,
    ) -> None:
        rank, sharding = _job.rank(), task.sharding(found)
        self._pipeline, self._device = pipeline, _job.device_for(pipeline.placement.type)
        _, self._replica, self._place = pipeline.placement._position(rank)
        line = pipeline.placement._line(rank, 0)
        self._relay = passing.Relay(task.step, line, self._device)

        held = dict(pieces)
        self._sums: list[torch.Tensor] = []
        self._gradients: Tensors = {}
        self._shared: list[tuple[torch.Tensor, list[int]]] = []  # With their ranks.
        for name in sharding.trained:
            home = found.homes[name]
            for key, codes in sums.held_for(name, home).items():
                shape = home.tiling(codes, task.mesh.placement).local_shape(rank)
                held[key] = pieces[name].new_empty(shape)
            self._sums.append(held[sums.sum_of(name)])
            self._gradients[name] = held[sums.gradient_of(name, home)]
            if len(holders[name]) > 1:
                self._shared.append((self._gradients[name], [line[i] for i in holders[name]]))
        self._programs = {
            is_last: _C.RankProgram(task.program(found, rank, is_last), str(self._device), held)
            for is_last in {True, not sharding.finishes}
        }
        self._trains, self._is_adding = task.updating is not None, False

    def _starter(
        self,
        batch: passing.Batch,
        inputs: Sequence[torch.Tensor],
        totals: list[torch.Tensor],
        seed: int,
        changes_state: bool,
        finishes: bool,
    ) -> Callable[[int], tuple[_C.RankRun, list[torch.Tensor]]]:
        micro, own = self._pipeline.micro, self._parts_of(batch)
        divisor = batch.count if micro and micro.averages_gradients else 1

        def start(turn: int) -> tuple[_C.RankRun, list[torch.Tensor]]:
            part, is_last = own[turn], turn == len(own) - 1
            symbols = {**part.symbols, sums.COUNTS: int(part.counts), sums.DIVISOR: divisor}
            given = batch.inputs_of(part, inputs, is_last and changes_state, self._device)
            program = self._programs.get(is_last and finishes) or self._programs[True]
            carrier = lowering.carrier_for(symbols, self._device)
            return program.start(seed + turn), [carrier, *given, *totals]

        return start

    def _parts_of(self, batch: passing.Batch) -> list[passing.Part]:
        count = self._pipeline.micro_batches
        return batch.parts[self._replica * count :][:count]

    def _joined(self, results: passing.Results) -> list[torch.Tensor]:
        return results.joined(sorted(self._pipeline.placement._flat))

    def _taker(self, results: passing.Results, first: int) -> Callable[..., None]:
        """Of a replica's ranks in a stage, only one adds the outputs from `first` on."""
        return lambda part, outputs: None if self._place else results.add(part, outputs[first:])

    def _totals(
        self, batch: passing.Batch, inputs: Sequence[torch.Tensor], seed: int
    ) -> list[torch.Tensor]:
        """From a forward pass of its own, if the step needs any."""
        micro = self._pipeline.micro
        if not (micro and micro.totals):
            return []
        values = [given.value for given in micro.totals]
        ones = [
            torch.ones(_sizes.shape_at(x.shape, batch.symbols), dtype=x.dtype, device=self._device)
            for x in values
        ]
        found = passing.Results(batch, values, [None] * len(values), self._device)
        start = self._starter(batch, inputs, ones, seed, False, False)
        self._relay.run(
            self._parts_of(batch), start, self._taker(found, -len(values)), "totals", False
        )
        return self._joined(found)

    def run(
        self, inputs: Sequence[torch.Tensor], symbols: _sizes.Symbols, seed: int, is_last: bool
    ) -> tuple[list[torch.Tensor], Tensors]:
        pipeline, batch = self._pipeline, self._pipeline.batch_of(symbols)
        for total in () if self._is_adding else self._sums:
            total.zero_()
        was_adding, self._is_adding = self._is_adding, False
        joins = pipeline.micro.joins if pipeline.micro else None
        results = passing.Results(batch, pipeline.outputs, joins, self._device)
        try:
            totals, parts = self._totals(batch, inputs, seed), self._parts_of(batch)
            start = self._starter(batch, inputs, totals, seed, True, is_last)
            self._relay.run(parts, start, self._taker(results, 0), "forward", self._trains)
        except Exception as error:
            if was_adding:
                error.add_note("The gradients that were accumulated are dropped too.")
            raise
        self._is_adding = not is_last
        if is_last:
            with span("gradients"):
                self._add_up_shared()
        return self._joined(results), self._gradients

    def _add_up_shared(self) -> None:
        """A weight that stages share gets the whole of its gradient in each."""
        for gradient, ranks in self._shared:
            tensors = [gradient], [gradient], None
            ticket = torch.ops.fatwood_comm.start("all_reduce", *tensors, [], [], ranks)
            torch.ops.fatwood_comm.wait(ticket, *tensors)
