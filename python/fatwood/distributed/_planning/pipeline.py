"""Plans in which micro-batches pass through stages, one forward and one backward in turn."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from fatwood import _C
from fatwood._graph import Given, Graph, file
from fatwood.distributed import _job
from fatwood.distributed._costs import Costs
from fatwood.distributed._layout import Layout, Placement
from fatwood.distributed._plan import Plan, in_bytes, in_seconds, table
from fatwood.distributed._planning import buckets, micro, nodes, optimizer, stages, step
from fatwood.distributed._planning.channel import Channel
from fatwood.distributed._planning.factors import Tiling
from fatwood.profiler import span


def schedule(stage: int, count: int, micro_batches: int) -> Iterator[tuple[str, int]]:
    """A stage has at most as many micro-batches under way as there are stages from it on."""
    ahead = min(count - stage - 1, micro_batches)
    yield from (("forward", i) for i in range(ahead))
    for i in range(micro_batches):
        if i + ahead < micro_batches:
            yield "forward", i + ahead
        yield "backward", i


class PipelinePlan(Plan):
    def __init__(
        self,
        artifacts: step.Artifacts,
        examples: Sequence[Any],
        placement: Placement,
        costs: Costs,
        micro_batches: int,
    ) -> None:
        self._grid: list[list[int]] = np.reshape(placement._flat, (placement.shape[0], -1)).tolist()
        self._micro_batches, count = micro_batches, len(self._grid)
        self._parts = micro_batches * len(self._grid[0])
        shapes = artifacts.shapes_of(examples)
        self._micro, self._divisor = None, 1  # What the sums of the gradients are divided by.
        if self._parts == 1:
            prepared = step.prepare(artifacts.training, shapes, placement.type, False)
        else:
            self._micro = own = micro.micro_step(artifacts.training, shapes, self._parts)
            self._divisor = self._parts if own.averages_gradients else 1
            prepared = step.prepare(
                own.graph, own.shapes, placement.type, False, 1 + len(own.totals)
            )
        self._totals = self._micro.totals if self._micro else []
        self._stages = stages.cut(prepared, count, costs)
        forward, backward = prepared.stages
        self._given, self._outputs = len(forward.inputs), forward.returned

        homes = {}
        for weight in (weight for weight in prepared.weights if weight.role != "constant"):
            pairs = zip(self._grid, self._stages, strict=True)
            rows = [row for row, stage in pairs if _holds(stage, weight)]
            ranks = Placement(
                placement.type, [rank for row in rows or self._grid[:1] for rank in row]
            )
            homes[weight.name] = Tiling.plain(Layout.whole(weight.value.shape, ranks))
        trained = (output.name for output in backward.outputs)
        copies = dict.fromkeys(trained, 2 + optimizer.moments_per_parameter(artifacts.optimizer))
        self._memories = [
            sum(x.value.nbytes * copies.get(x.name, 1) for x in stage.program.weights)
            + stage.kept_bytes * min(count - index, micro_batches)
            for index, stage in enumerate(self._stages)
        ]
        times = [each.seconds + each.forward_seconds * bool(self._totals) for each in self._stages]
        # After the last micro-batch, replicas add up their gradients and the optimizer runs.
        per_byte = 2 * (1 - 1 / len(self._grid[0])) / costs.links[-1].bandwidth
        per_byte += (2 * max(copies.values()) - 1) / costs.memory_bandwidth
        trained_bytes = max(
            sum(x.value.nbytes for x in stage.program.weights if x.name in copies)
            for stage in self._stages
        )
        super().__init__(
            placement=placement,
            cost=sum(times) + (micro_batches - 1) * max(times) + trained_bytes * per_byte,
            memory=max(self._memories),
            gap=1 - sum(times) / count / max(times),
            step=prepared,
            optimizer=artifacts.optimizer,
            inputs=[
                replace(given, value=replace(given.value, shape=shape))
                for given, shape in zip(artifacts.inputs, shapes, strict=True)
            ],
            homes=homes,
        )

    def _position(self, rank: int) -> tuple[int, int]:
        """Its stage and its replica."""
        return divmod(self.placement._flat.index(rank), len(self._grid[0]))

    def _lower(self, rank: int) -> Graph:
        return self._stages[self._position(rank)[0]].program

    def _signature(self) -> object:
        programs = [file.write(stage.program) for stage in self._stages]
        return [self._micro_batches, self._divisor, programs]

    def _channels(self, index: int, replica: int) -> dict[tuple[str, int], Channel]:
        """By their direction, and the stage at the other end."""
        channels, device = {}, _job.device_for(self.placement.type)
        for other in (each for each in (index - 1, index + 1) if 0 <= each < len(self._grid)):
            first, second = (self._grid[i][replica] for i in sorted((index, other)))
            channels["forward", other] = Channel(first, second, "forward", device)
            channels["backward", other] = Channel(second, first, "backward", device)
        return channels

    def _inputs_of(
        self, inputs: Sequence[torch.Tensor], part: int, is_last: bool
    ) -> list[torch.Tensor]:
        if not self._micro:
            return list(inputs)
        pairs = list(zip(inputs, self._micro.cuts, strict=True))
        own = [x if dim is None else x.tensor_split(self._parts, dim)[part] for x, dim in pairs]
        flag = torch.full((), is_last, device=_job.device_for(self.placement.type))
        return [*own, *(x for x, dim in pairs if dim is not None), flag]

    def _pass(
        self,
        program: _C.RankProgram,
        inputs: Sequence[torch.Tensor],
        seed: int,
        totals: list[torch.Tensor],
        is_forward_only: bool,
    ) -> tuple[list[torch.Tensor], dict[str, torch.Tensor]]:
        """The means of the step's outputs, and the sums of this stage's gradients."""
        (index, replica), count = self._position(_job.rank()), len(self._grid)
        stage, device = self._stages[index], _job.device_for(self.placement.type)
        forward, backward = ([x.value for x in half.inputs] for half in stage.program.stages)
        arriving = {"forward": forward[self._given :], "backward": backward}
        channels, runs = self._channels(index, replica), {}
        outputs = [
            torch.zeros(value.shape, dtype=_widest(value.dtype), device=device)
            for value in self._outputs
        ]
        sums: dict[str, torch.Tensor] = {}
        for phase, turn in schedule(index, count, self._micro_batches):
            if phase == "backward" and is_forward_only:
                continue
            ahead = 1 if phase == "forward" else -1
            source, target = (
                channels.get((phase, index - ahead)),
                channels.get((phase, index + ahead)),
            )
            given = source.receive(arriving[phase]) if source else []
            with span(f"stage {index} {'totals' if is_forward_only else phase} {turn}"):
                if phase == "forward":
                    is_last = turn + 1 == self._micro_batches and not is_forward_only
                    own = self._inputs_of(inputs, replica * self._micro_batches + turn, is_last)
                    runs[turn] = program.start(seed + turn)
                    leaving = runs[turn].next_stage(own + totals + given)
                    if is_forward_only:
                        del runs[turn]
                else:
                    leaving = runs.pop(turn).next_stage(given)
                    for name, gradient in zip(stage.trained, leaving, strict=False):
                        sums[name] = sums[name].add_(gradient) if turn else gradient.clone()
                    leaving = leaving[len(stage.trained) :]
            if target:
                target.send(leaving)
                target.settle(count)
            elif phase == "forward":
                for total, output in zip(outputs, leaving, strict=True):
                    total += output.to(device)
        for channel in channels.values():
            channel.settle()
        with span("wait"):
            ranks, add = sorted(self.placement._flat), torch.ops.fatwood_comm.all_reduce
            wanted = outputs[1:] if is_forward_only else outputs[:1]
            return [add(output, ranks, False) / self._parts for output in wanted], sums

    def _run(
        self, program: _C.RankProgram, inputs: Sequence[torch.Tensor], seed: int
    ) -> tuple[torch.Tensor, list[torch.Tensor]]:
        device = _job.device_for(self.placement.type)
        totals = [torch.ones_like(nodes.without_data(x.value), device=device) for x in self._totals]
        if totals:
            found, _ = self._pass(program, inputs, seed, totals, True)
            totals = [mean.to(like.dtype) for mean, like in zip(found, totals, strict=True)]
        (loss,), sums = self._pass(program, inputs, seed, totals, False)
        with span("gradients"):
            return loss.to(self._loss_type), self._added_up(sums)

    def _added_up(self, sums: Mapping[str, torch.Tensor]) -> list[torch.Tensor]:
        """Over micro-batches and replicas. A weight that stages share gets its gradient in each."""
        rank, gradients, terms = _job.rank(), {}, {}
        device = _job.device_for(self.placement.type)
        for name in self._gradients:
            home, dtype = self._homes[name], self._weights[name].value.dtype
            if name in sums:
                gradients[name] = (
                    sums[name].div_(self._divisor) if self._divisor > 1 else sums[name]
                )
            else:
                gradients[name] = torch.zeros(home.local_shape(rank), dtype=dtype, device=device)
            if rank in (ranks := home.layout.placement._flat) and len(ranks) > 1:
                terms[name] = tuple(sorted(ranks)), gradients[name]
        for ranks, names in buckets.fill(terms):
            flat = torch.cat([gradients[name].flatten() for name in names])
            total = torch.ops.fatwood_comm.all_reduce(flat, ranks, False)
            parts = total.split([gradients[name].numel() for name in names])
            gradients |= {n: x.view_as(gradients[n]) for n, x in zip(names, parts, strict=True)}
        return list(gradients.values())

    def _details(self) -> list[str]:
        rows = [("stage", "ranks", "micro-batch", "memory", "weights")]
        for index, stage in enumerate(self._stages):
            weights = stage.program.weights
            names = [weight.name for weight in weights if weight.role in ("parameter", "frozen")]
            held = " to ".join(dict.fromkeys(names[:1] + names[-1:]))
            figures = in_seconds(stage.seconds), in_bytes(self._memories[index])
            rows.append((str(index), str(self._grid[index]), *figures, held))
        lines = [f"Each replica takes {self._micro_batches} micro-batches."]
        if self._totals:
            lines.append("The step is not linear in its sums, so they pass forward twice.")
        return [*lines, "", *table(rows)]


def _widest(dtype: torch.dtype) -> torch.dtype:
    return torch.promote_types(dtype, torch.float64)


def _holds(stage: stages.Stage, weight: Given) -> bool:
    return weight in stage.program.weights or weight.name in stage.trained
