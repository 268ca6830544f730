"""One set of picks, made into programs and measured."""

import functools
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from fatwood._graph import Graph
from fatwood._graph.aliases import Memory
from fatwood._passes import Passes, optimize
from fatwood._passes.memory import choices as recomputing
from fatwood._passes.memory.replays import Replays
from fatwood._passes.memory.sizes import Sizes
from fatwood.distributed._planning import estimates, lowering, optimizer, sums
from fatwood.distributed._planning.choices import Choices
from fatwood.distributed._planning.overlap import Overlapped, overlap
from fatwood.distributed._planning.problem import Picks
from fatwood.distributed._planning.work import Work

# What the forward pass keeps, or None for all. The backward pass computes the rest again.
Kept = Collection[int] | None


@dataclass(frozen=True)
class Figures:
    """Of the fullest rank. Times are seconds."""

    forward: float
    passes: float  # Both, for one micro-batch.
    boxing: float  # Of that.
    finishing: float  # Once a step: the optimizer, and what the last micro-batch adds.
    memory: int


class Sharding:
    def __init__(
        self, choices: Choices, picks: Picks, updating: Graph | None, is_tight: bool
    ) -> None:
        """`updating` is the optimizer. With `is_tight`, results are moved into the arena."""
        self._choices, self._mesh, self._updating = choices, choices.mesh, updating
        self._picks, self._is_tight = picks, is_tight
        self.homes = choices.homes_at(picks)
        trained = optimizer.trained_by(updating) if updating else []
        self.trained = [name for name in trained if name in self.homes]
        symbols = {**choices.example, **self._mesh.places_of(self._mesh.placement._flat[0])}
        self._sizes = Sizes.at(choices.step, symbols)
        self._work = Work(self._mesh.costs, self._sizes)
        self._last_made: tuple[Kept, Graph, Overlapped] | None = None

    @functools.cached_property
    def _graph(self) -> Graph:
        passes = Passes(direct_kernels=bool(self._choices.step.settings.get("direct")))
        graph = optimize(lowering.lower(self._choices, self._picks), passes)
        if self._mesh.micro_batches:
            graph = sums.adding(graph, self.homes, set(self.trained), self._mesh)
        return graph.with_settings(keeps_to_plan=self._is_tight)

    @functools.cached_property
    def _replays(self) -> Replays:
        return Replays(self._graph, self._sizes, self._work.seconds)

    @functools.cached_property
    def options(self) -> list[recomputing.Option]:
        """From the quickest, which keeps all, to the smallest."""
        return recomputing.options(self._replays, self._mesh.placement.type == "cpu")

    def _overlapped(self, graph: Graph) -> Overlapped:
        return overlap(graph, self._mesh, self._sizes.bytes_of)

    def _made(self, kept: Kept) -> tuple[Graph, Overlapped]:
        if not self._last_made or self._last_made[0] is not kept:
            graph = self._graph
            if kept is not None:
                graph = self._replays.graph_keeping(set(map(Memory, kept)))
            last = sums.finishing(graph, self.homes, self._choices)
            self._last_made = kept, graph, self._overlapped(last)
        return self._last_made[1:]

    def program(self, kept: Kept, is_last: bool = True) -> Overlapped:
        """In a pipeline, a step's last micro-batch may have a program of its own."""
        graph, last = self._made(kept)
        return last if is_last or not self.finishes else self._overlapped(graph)

    @property
    def finishes(self) -> bool:
        """Whether it does."""
        return any(self.homes[name].sum != self.homes[name].state for name in self.trained)

    def optimizer(self, ranks: Sequence[int]) -> Overlapped:
        assert self._updating
        return self._overlapped(optimizer.lower(self._updating, self.homes, self._mesh, ranks))

    @functools.cached_property
    def _updating_figures(self) -> tuple[float, int]:
        """The optimizer's seconds, and the bytes of its moments and temporaries."""
        if not self._updating:
            return 0.0, 0
        program = self.optimizer(self._mesh.placement._flat)
        moments = [weight.value for weight in program.graph.weights if weight.role == "moment"]
        timing = estimates.timing(program, self._mesh, self._sizes, self._work)
        room = estimates.optimizers_room(program, self._sizes)
        return sum(timing.stages), sum(map(self._sizes.bytes_of, moments)) + room

    def memory(self, kept: Kept) -> int:
        peak = estimates.peak_bytes(self.program(kept), self._mesh, self._sizes)
        return peak + self._updating_figures[1]

    def figures(self, kept: Kept, memory: int) -> Figures:
        last = usual = estimates.timing(self.program(kept), self._mesh, self._sizes, self._work)
        if self.finishes:
            usual = estimates.timing(self.program(kept, False), self._mesh, self._sizes, self._work)
        finishing = self._updating_figures[0] + sum(last.stages) - sum(usual.stages)
        return Figures(usual.stages[0], sum(usual.stages), usual.boxing, finishing, memory)
