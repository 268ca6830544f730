"""Plans in which micro-batches pass through stages, each of which is sharded among its ranks."""

import collections
import math
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from fatwood._graph import Given, Node
from fatwood.distributed import _job, _sizes
from fatwood.distributed._costs import Costs
from fatwood.distributed._layout import BROADCAST, Placement, Shape, largest_piece
from fatwood.distributed._plan import Plan, Runner, Tensors
from fatwood.distributed._planning import micro, pins, stages, step, sums
from fatwood.distributed._planning.artifacts import Artifacts
from fatwood.distributed._planning.factors import finer
from fatwood.distributed._planning.homes import Home
from fatwood.distributed._planning.mesh import Mesh
from fatwood.distributed._planning.printing import in_bytes, in_seconds, rows_for, table
from fatwood.distributed._planning.search import Found, NoRoomError
from fatwood.distributed._planning.stage_runner import Pipeline, StageRunner
from fatwood.distributed._planning.task import Task, Wishes, solved_once


def _prepared(
    artifacts: Artifacts, shapes: Sequence[Shape], grid: Placement, micro_batches: int
) -> tuple[step.Prepared, micro.MicroStep | None, dict[str, int]]:
    """With the sizes of the largest micro-batch."""
    example, parts = _sizes.of_example(artifacts.step, shapes), micro_batches * grid.shape[1]
    is_sharded = grid.shape[2] > 1
    if parts == 1:
        return step.prepare(artifacts.step, example, grid.type, is_sharded), None, example
    own = micro.micro_step(artifacts.step, shapes, parts)
    rows = example[own.batch[0]]
    example[micro.ROWS] = -(-rows // parts)
    varying = example | {micro.ROWS: max(example[micro.ROWS], min(rows, 2))}
    prepared = step.prepare(own.graph, varying, grid.type, is_sharded)
    prepared.guards.extend(Node.guard(("==", x, own.batch[0]), "the batch size") for x in own.batch)
    return prepared, own, example


def _read_pins(
    given: Mapping[str, object], named: Sequence[Given], placement: Placement
) -> pins.Pins:
    """They have an sbp for each axis but that of the stages."""
    if not given:
        return {}
    if len(placement.shape) == 1:
        raise ValueError("Each stage has one rank, so there is nothing to pin. Leave out `pins`.")
    found = pins.read(given, named, Placement(placement.type, placement.ranks[0]))
    return {key: (*codes, BROADCAST)[:2] for key, codes in found.items()}


class PipelinePlan(Plan):
    def __init__(
        self,
        artifacts: Artifacts,
        shapes: Sequence[Shape],
        placement: Placement,
        costs: Costs,
        micro_batches: int,
        wishes: Wishes,
        trained: "PipelinePlan | None" = None,
    ) -> None:
        """With `trained`, it is for the eval step of that plan."""
        self._shapes, self._costs, self._wishes = shapes, costs, wishes
        ranks = np.reshape(placement._flat, (*placement.shape, 1, 1)[:3])
        grid, (count, _, width) = Placement(placement.type, ranks), ranks.shape
        prepared, own, example = _prepared(artifacts, shapes, grid, micro_batches)
        self._pipeline = Pipeline(grid, micro_batches, own, artifacts.step.stages[0].returned)

        together = replace(
            costs, flops=costs.flops * width, memory_bandwidth=costs.memory_bandwidth * width
        )
        graphs = stages.cut(
            prepared.graph, count, together, example, trained._holders if trained else None
        )
        self._holders: dict[str, list[int]] = collections.defaultdict(list)
        for index, graph in enumerate(graphs):
            for weight in (weight for weight in graph.weights if weight.role != "constant"):
                self._holders[weight.name].append(index)
        inner = replace(costs, links=[*costs.links, costs.links[-1], costs.links[-1]][1:3])
        symbols = example | {sums.COUNTS: 1, sums.DIVISOR: 1}
        updating = None if trained else artifacts.optimizer
        each = replace(wishes, seconds=wishes.seconds / count)
        self._tasks: list[Task] = []
        for index, graph in enumerate(graphs):
            under_way = min(count - index, micro_batches)
            mesh = Mesh(Placement(grid.type, ranks[index]), inner, micro_batches, under_way)
            settled = trained._found[index].homes if trained else {}
            self._tasks.append(Task(graph, symbols, mesh, updating, settled, each))
        named = [weight for weight in prepared.graph.weights if weight.role != "constant"]
        pinned = _read_pins(wishes.pins, named, placement)
        claim = f"a pipeline of {len(prepared.graph.nodes)} nodes, for {shapes} in {micro_batches}"
        self._found: list[Found] = solved_once(claim, placement, lambda: self._solve(pinned))

        homes = {}
        for name, held in self._holders.items():
            homes[name] = self._found[held[0]].homes[name], Placement(grid.type, ranks[held])
        times = list(map(self._seconds_of, range(count)))
        super().__init__(
            placement=placement,
            cost=sum(times) + (micro_batches - 1) * max(times) + self._last_seconds(),
            memory=max(found.figures.memory for found in self._found),
            gap=1 - sum(times) / count / max(times),
            artifacts=artifacts,
            prepared=prepared,
            homes=homes,
        )

    def _is_shared(self, name: str) -> bool:
        return len(self._holders[name]) > 1

    def _solve_each(self, pinned: pins.Pins, shared: dict[str, Home]) -> list[Found]:
        """A weight that stages share has the home that the first of them gives it."""
        answers, errors = [], []
        for index, task in enumerate(self._tasks):
            names = [x.name for x in task.step.weights if x.name in shared]
            self._tasks[index] = task = task.settling({name: shared[name] for name in names})
            try:
                answers.append(task.solve(pinned, False))
                shared |= {k: x for k, x in answers[-1].homes.items() if self._is_shared(k)}
            except NoRoomError as error:
                errors.append(error)
        if errors:
            raise max(errors, key=lambda error: error.least)
        return answers

    def _solve(self, pinned: pins.Pins) -> list[Found]:
        unsettled = list(self._tasks)
        try:
            return self._solve_each(pinned, {})
        except NoRoomError:
            if not any(map(self._is_shared, self._holders)):
                raise
        self._tasks, smallest = unsettled, dict[str, Home]()
        for task in reversed(self._tasks):
            smallest |= {k: x for k, x in task.smallest_homes(pinned).items() if self._is_shared(k)}
        return self._solve_each(pinned, smallest)

    def _seconds_of(self, index: int) -> float:
        """For one micro-batch, with what that stage waits for its inputs."""
        task, figures, link = self._tasks[index], self._found[index].figures, self._costs.links[0]
        arriving = [x.value for x in task.step.given if x.name.startswith(stages.PASSED)]
        size = sum(_sizes.bytes_at(value, task.example) for value in arriving)
        has_totals = bool(self._pipeline.micro and self._pipeline.micro.totals)
        waiting = link.latency * len(arriving) + size / link.bandwidth
        return figures.passes + figures.forward * has_totals + waiting

    def _last_seconds(self) -> float:
        """After the last micro-batch, gradients are added up and the optimizer runs."""
        task, size = self._tasks[-1], 0
        for weight in (x for x in task.step.weights if x.role == "parameter"):
            home = self._found[-1].homes[weight.name]
            elements = largest_piece(finer(home.factored), task.mesh.shape, home.state)
            size += elements * weight.value.dtype.itemsize * self._is_shared(weight.name)
        finishing = max(found.figures.finishing for found in self._found)
        return finishing + size / self._costs.links[0].bandwidth

    def _task_of(self, rank: int) -> tuple[Task, Found]:
        index = self._pipeline.placement._position(rank)[0]
        found = self._found[index]
        self._tasks[index] = self._tasks[index].settling(found.settled)
        return self._tasks[index], found

    def _signature(self) -> object:
        own = self._pipeline.micro
        answers = [(found.picks, found.kept) for found in self._found]
        return [self._pipeline.micro_batches, bool(own and own.averages_gradients), answers]

    def _for_evaluation(self) -> Plan:
        known = self._shapes, self.placement, self._costs, self._pipeline.micro_batches
        wishes = self._wishes.for_evaluation()
        return PipelinePlan(self._artifacts.for_evaluation(), *known, wishes, self)

    def _traced_sizes(self, symbols: _sizes.Symbols) -> list[_sizes.Symbols]:
        return [*{x.rows: x.symbols for x in self._pipeline.batch_of(symbols).parts}.values()]

    def _runner(self, pieces: Tensors) -> Runner:
        return StageRunner(self._pipeline, *self._task_of(_job.rank()), self._holders, pieces)

    def _details(self) -> list[str]:
        rows: list[tuple[str, ...]]
        rows = [("stage", "ranks", "micro-batch", "recomputed", "memory", "weights")]
        for index, (task, found) in enumerate(zip(self._tasks, self._found, strict=True)):
            names = [x.name for x in task.step.weights if x.role in ("parameter", "frozen")]
            ranks = task.mesh.placement._flat
            shown = str(list(ranks)) if len(ranks) <= 8 else f"[{ranks[0]}, ..., {ranks[-1]}]"
            times = map(in_seconds, (self._seconds_of(index), found.repeating))
            held = " to ".join(dict.fromkeys(names[:1] + names[-1:]))
            rows.append((str(index), shown, *times, in_bytes(found.figures.memory), held))
        lines = [f"Each replica takes {self._pipeline.micro_batches} micro-batches."]
        if self._pipeline.micro and self._pipeline.micro.totals:
            lines.append("The step is not linear in its sums, so they pass forward twice.")
        if self._wishes.limit < math.inf:
            lines.append(f"The memory limit is {in_bytes(self._wishes.limit)}.")
        lines += ["", *table(rows)]
        if len(self._tasks[0].mesh.placement._flat) == 1:
            return lines
        homes = {name: home for found in self._found for name, home in found.homes.items()}
        inner = Placement(self.placement.type, self.placement.ranks[0])
        return [*lines, "", *table(rows_for(homes, inner))]
