"""Plans in which every rank runs every op, on its own pieces."""

import functools
import math
from collections.abc import Mapping, Sequence

import torch

from fatwood import _C
from fatwood.distributed import _job, _sizes, _transfer
from fatwood.distributed._costs import Costs
from fatwood.distributed._layout import Placement, Shape
from fatwood.distributed._plan import Plan, Runner, Tensors
from fatwood.distributed._planning import loss, lowering, pins, step
from fatwood.distributed._planning.artifacts import Artifacts
from fatwood.distributed._planning.choices import Port
from fatwood.distributed._planning.factors import Tiling
from fatwood.distributed._planning.homes import Home
from fatwood.distributed._planning.mesh import Mesh
from fatwood.distributed._planning.printing import in_bytes, in_seconds, rows_for, table
from fatwood.distributed._planning.search import Found
from fatwood.distributed._planning.sharding import Figures, Sharding
from fatwood.distributed._planning.task import Task, Wishes, solved_once
from fatwood.distributed._tensor import GlobalTensor


class _WholeBatches(Runner):
    def __init__(self, program: _C.RankProgram, trained: list[str], device: torch.device) -> None:
        self._program, self._trained, self._device = program, trained, device
        self._sums: list[torch.Tensor] = []

    def run(
        self, inputs: Sequence[torch.Tensor], symbols: _sizes.Symbols, seed: int, is_last: bool
    ) -> tuple[list[torch.Tensor], Tensors]:
        run = self._program.start(seed)
        outputs = run.next_stage([lowering.carrier_for(symbols, self._device), *inputs])
        gradients = run.next_stage([])
        if self._sums:
            gradients = [total.add_(x) for total, x in zip(self._sums, gradients, strict=True)]
        elif not is_last:  # The next run writes over them.
            gradients = [gradient.clone() for gradient in gradients]
        self._sums = [] if is_last else gradients
        return outputs, dict(zip(self._trained, gradients, strict=True))


class ShardedPlan(Plan):
    def __init__(
        self,
        artifacts: Artifacts,
        shapes: Sequence[Shape],
        placement: Placement,
        costs: Costs,
        wishes: Wishes,
        homes: Mapping[str, Home] | None = None,
    ) -> None:
        """With `homes`, it is for the eval step of the plan that chose them."""
        self._shapes = shapes
        example = _sizes.of_example(artifacts.step, shapes)
        # A sum of 16-bit losses might overflow, and has a decomposition that widens it.
        summed = loss.with_counts_apart(artifacts.step, (torch.float32, torch.float64))
        prepared = step.prepare(summed, example, placement.type, True)
        updating, graph = artifacts.optimizer if homes is None else None, prepared.graph
        self._task = Task(graph, example, Mesh(placement, costs), updating, homes or {}, wishes)
        named = [*graph.stages[0].inputs, *(x for x in graph.weights if x.role != "constant")]
        pinned = pins.read(wishes.pins, named, placement)
        claim = f"a plan of {len(graph.nodes)} nodes for {shapes}"
        (self._found,) = solved_once(
            claim, placement, lambda: [self._task.solve(pinned, homes is None)]
        )
        super().__init__(
            placement=placement,
            cost=self._seconds_of(self._found.figures),
            memory=self._found.figures.memory,
            gap=self._found.gap,
            artifacts=artifacts,
            prepared=prepared,
            homes={name: (home, placement) for name, home in self._found.homes.items()},
        )

    def _seconds_of(self, figures: Figures) -> float:
        """The ranks first agree on the batch."""
        latency = sum(link.latency for link in self._task.mesh.costs.links)
        return (
            figures.passes
            + figures.finishing
            + latency * (len(self._task.mesh.placement._flat) > 1)
        )

    def _input_tiling(self, name: str, symbols: _sizes.Symbols | None = None) -> Tiling:
        choices = self._task.choices
        (value,) = (given.value for given in choices.step.stages[0].inputs if given.name == name)
        choice = choices.given[value]
        return choices.tiling(Port(choice, 0), self._found.picks[choice], symbols)

    def _for_evaluation(self) -> Plan:
        known = self._shapes, self.placement, self._task.mesh.costs
        wishes = self._task.wishes.for_evaluation()
        return ShardedPlan(self._artifacts.for_evaluation(), *known, wishes, self._found.homes)

    def _task_of(self, rank: int) -> tuple[Task, Found]:
        return self._task, self._found

    def _signature(self) -> object:
        return self._found.picks, self._found.kept

    def _runner(self, pieces: Tensors) -> Runner:
        device = _job.device_for(self.placement.type)
        program = _C.RankProgram(self._program(_job.rank()), str(device), pieces)
        return _WholeBatches(program, [x.name for x in self._task.step.stages[1].outputs], device)

    def _piece_of_input(
        self, name: str, given: torch.Tensor, symbols: _sizes.Symbols
    ) -> torch.Tensor:
        tiling, rank = self._input_tiling(name, symbols), _job.rank()
        if isinstance(given, GlobalTensor) and (layout := tiling.as_layout()):
            return _transfer.convert(given._piece(), given._layout, layout)
        whole = super()._piece_of_input(name, given, symbols)
        return tiling.cut(whole, rank) if rank in self.placement._flat else whole

    @functools.cached_property
    def _baselines(self) -> dict[str, Figures]:
        task, found = self._task, {}
        for name, picks in self._found.baselines.items():
            sharding = Sharding(task.choices, picks, task.updating, task.wishes.limit < math.inf)
            found[name] = sharding.figures(None, sharding.memory(None))
        return found

    def _details(self) -> list[str]:
        found, limit = self._found, self._task.wishes.limit
        lines = [f"Boxing takes {in_seconds(found.figures.boxing)} of that."]
        if found.repeating:
            lines.append(f"Recomputation takes {in_seconds(found.repeating)}.")
        if limit < math.inf:
            lines.append(f"The memory limit is {in_bytes(limit)}.")
        for name, figures in self._baselines.items():
            seconds = in_seconds(self._seconds_of(figures))
            lines.append(f"Pure {name}: {seconds} and {in_bytes(figures.memory)}.")
        if unsplit := ", ".join(sorted(self._task.choices.unsplit)):
            lines.append(f"With no sharding rule, and so whole on every rank: {unsplit}.")
        tilings = [(given.name, self._input_tiling(given.name)) for given in self._inputs]
        rows = [(name, str(list(x.shape)), str(x), "") for name, x in tilings]
        return [*lines, "", *table([*rows, *rows_for(found.homes, self.placement)])]
