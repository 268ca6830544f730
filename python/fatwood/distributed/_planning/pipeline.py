"""Plans in which micro-batches pass through stages. passing.py runs them."""

from collections.abc import Mapping, Sequence

import numpy as np
import torch

from fatwood import _C
from fatwood._graph import Given, Graph, Node, file
from fatwood.distributed import _job, _sizes
from fatwood.distributed._costs import Costs
from fatwood.distributed._layout import Layout, Placement, Shape
from fatwood.distributed._plan import Plan, in_bytes, in_seconds, table
from fatwood.distributed._planning import buckets, micro, optimizer, passing, stages, step
from fatwood.distributed._planning.artifacts import Artifacts
from fatwood.distributed._planning.factors import Tiling
from fatwood.profiler import span


class PipelinePlan(Plan):
    def __init__(
        self,
        artifacts: Artifacts,
        shapes: Sequence[Shape],
        placement: Placement,
        costs: Costs,
        micro_batches: int,
        holders: stages.Holders | None = None,
    ) -> None:
        """`holders` are the weights' stages, if another plan has chosen them."""
        self._grid: list[list[int]] = np.reshape(placement._flat, (placement.shape[0], -1)).tolist()
        self._micro_batches, count = micro_batches, len(self._grid)
        self._shapes, self._costs = shapes, costs
        self._parts = micro_batches * len(self._grid[0])
        example, self._micro = _sizes.of_example(artifacts.step, shapes), None
        if self._parts == 1:
            prepared = step.prepare(artifacts.step, example, placement.type, False)
        else:
            self._micro = own = micro.micro_step(artifacts.step, shapes, self._parts)
            rows = example[own.batch[0]]
            example[micro.ROWS] = -(-rows // self._parts)
            varying = example | {micro.ROWS: max(example[micro.ROWS], min(rows, 2))}
            prepared = step.prepare(own.graph, varying, placement.type, False)
            prepared.guards.extend(
                Node.guard(("==", name, own.batch[0]), "the batch size") for name in own.batch
            )
        self._totals = self._micro.totals if self._micro else []
        self._stages = stages.cut(prepared.graph, count, costs, example, holders)
        backward = prepared.graph.stages[1]

        self._holders, homes = {}, {}
        for weight in (weight for weight in prepared.graph.weights if weight.role != "constant"):
            held = [index for index, stage in enumerate(self._stages) if _holds(stage, weight)]
            self._holders[weight.name] = held or [0]
            ranks = Placement(placement.type, [x for i in held or [0] for x in self._grid[i]])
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
        per_byte += (2 * max(copies.values(), default=1) - 1) / costs.memory_bandwidth
        trained_bytes = max(
            sum(x.value.nbytes for x in stage.program.weights if x.name in copies)
            for stage in self._stages
        )
        super().__init__(
            placement=placement,
            cost=sum(times) + (micro_batches - 1) * max(times) + trained_bytes * per_byte,
            memory=max(self._memories),
            gap=1 - sum(times) / count / max(times),
            artifacts=artifacts,
            prepared=prepared,
            homes=homes,
        )

    def _position(self, rank: int) -> tuple[int, int]:
        """Its stage and its replica."""
        return divmod(self.placement._flat.index(rank), len(self._grid[0]))

    def _lower(self, rank: int) -> Graph:
        return self._stages[self._position(rank)[0]].program

    def _signature(self) -> object:
        programs = [file.write(stage.program) for stage in self._stages]
        return [self._micro_batches, bool(self._micro and self._micro.averages_gradients), programs]

    def _for_evaluation(self) -> Plan:
        known = self._shapes, self.placement, self._costs, self._micro_batches
        return PipelinePlan(self._artifacts.for_evaluation(), *known, self._holders)

    def _traced_sizes(self, symbols: _sizes.Symbols) -> list[_sizes.Symbols]:
        parts = passing.Batch(self._micro, symbols, self._parts).parts
        return [*{part.rows: part.symbols for part in parts}.values()]

    def _run(
        self,
        program: _C.RankProgram,
        inputs: Sequence[torch.Tensor],
        symbols: _sizes.Symbols,
        seed: int,
    ) -> tuple[list[torch.Tensor], list[torch.Tensor]]:
        batch = passing.Batch(self._micro, symbols, self._parts)
        device = _job.device_for(self.placement.type)
        index, replica = self._position(_job.rank())
        ranks = [row[replica] for row in self._grid]
        own = batch.parts[replica * self._micro_batches :][: self._micro_batches]
        relay = passing.Relay(program, self._stages[index], ranks, device, seed)
        everyone = sorted(self.placement._flat)

        totals = [given.value for given in self._totals]
        known = [
            torch.ones(_sizes.shape_at(x.shape, symbols), dtype=x.dtype, device=device)
            for x in totals
        ]
        if totals:
            found = passing.Results(batch, totals, [None] * len(totals), device)
            given = [batch.inputs_of(part, inputs, False, device) + known for part in own]
            relay.run(
                own, given, lambda part, outputs: found.add(part, outputs[-len(totals) :]), "totals"
            )
            known = found.joined(everyone)

        results = passing.Results(
            batch, self._outputs, self._micro.joins if self._micro else None, device
        )
        given = [batch.inputs_of(part, inputs, part is own[-1], device) + known for part in own]
        sums = relay.run(own, given, results.add, "forward", bool(self._gradients))
        outputs = results.joined(everyone)
        with span("gradients"):
            is_mean = self._micro and self._micro.averages_gradients
            return outputs, self._added_up(sums, batch.count if is_mean else 1)

    def _added_up(self, sums: Mapping[str, torch.Tensor], divisor: int) -> list[torch.Tensor]:
        """Over micro-batches and replicas. A weight that stages share gets its gradient in each."""
        rank, gradients, terms = _job.rank(), {}, {}
        device = _job.device_for(self.placement.type)
        for name in self._gradients:
            home, dtype = self._homes[name], self._weights[name].value.dtype
            if name in sums:
                gradients[name] = sums[name].div_(divisor) if divisor > 1 else sums[name]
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


def _holds(stage: stages.Stage, weight: Given) -> bool:
    return weight in stage.program.weights or weight.name in stage.trained
