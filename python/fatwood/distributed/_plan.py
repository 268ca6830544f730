"""Plans: how the ranks of a placement share a training step."""

import abc
import hashlib
import json
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import torch

from fatwood import _C
from fatwood._graph import file
from fatwood.distributed import _sizes, _transfer
from fatwood.distributed._layout import Layout, Placement, Shape
from fatwood.distributed._tensor import GlobalTensor

if TYPE_CHECKING:
    from fatwood.distributed._planning.artifacts import Artifacts
    from fatwood.distributed._planning.homes import Home
    from fatwood.distributed._planning.search import Found
    from fatwood.distributed._planning.step import Prepared
    from fatwood.distributed._planning.task import Task

Tensors = dict[str, torch.Tensor]


class Runner(abc.ABC):
    """Runs this rank's programs."""

    @abc.abstractmethod
    def run(
        self, inputs: Sequence[torch.Tensor], symbols: _sizes.Symbols, seed: int, is_last: bool
    ) -> tuple[list[torch.Tensor], Tensors]:
        """The whole of each output, and this rank's pieces of the gradients that it has.

        Those count only with `is_last`, when they include those of the runs since the last such.
        They last until the next run.
        """


class Plan(abc.ABC):
    """What `plan` and `pipeline` return, and a Trainer runs. Print it to see what was chosen.

    Attributes:
        placement: Its ranks.
        cost: The seconds that a step of the example's sizes is estimated to take.
        memory: The most bytes of tensors that the fullest rank has in such a step: weights,
            gradients, the optimizer's state, activations and temporaries.
        gap: The fraction of `cost` by which another plan might be better.
    """

    def __init__(
        self,
        *,
        placement: Placement,
        cost: float,
        memory: int,
        gap: float,
        artifacts: "Artifacts",
        prepared: "Prepared",
        homes: Mapping[str, tuple["Home", Placement]],
    ) -> None:
        """Private."""
        self.placement, self.cost, self.memory, self.gap = placement, cost, memory, gap
        self._artifacts, step = artifacts, prepared.graph
        self._homes = {name: x.tiling(x.weight, ranks) for name, (x, ranks) in homes.items()}
        self._states = {name: x.tiling(x.state, ranks) for name, (x, ranks) in homes.items()}
        self._optimizer, self._inputs = artifacts.optimizer, artifacts.inputs
        self._outputs = artifacts.step.stages[0].returned
        self._stored_guards = [node for node in artifacts.step.nodes if node.is_guard]
        self._guards = prepared.guards
        self._weights = {weight.name: weight for weight in step.weights if weight.name in homes}

    def show_program(self, rank: int) -> str:
        """The training program of that rank, as text."""
        if rank not in self.placement._flat:
            raise ValueError(f"Rank {rank} is not in {self.placement}.")
        return self._program(rank).show()

    def __str__(self) -> str:
        from fatwood.distributed._planning.printing import in_bytes, in_seconds

        ranks = " x ".join(map(str, self.placement.shape))
        head = (
            f"On {ranks} {self.placement.type} ranks: {in_seconds(self.cost)} a step, "
            f"{in_bytes(self.memory)} a rank, optimality gap {self.gap:.2%}."
        )
        return "\n".join([head, *self._details()])

    def _program(self, rank: int, is_last: bool = True) -> _C.StoredProgram:
        task, found = self._task_of(rank)
        return task.program(found, rank, is_last)

    def _optimizer_for(self, rank: int) -> _C.StoredProgram:
        from fatwood.distributed._planning import optimizer

        task, found = self._task_of(rank)
        graph = task.sharding(found).optimizer(self.placement._flat).for_rank(task.mesh, rank)
        # Of the ranks that hold a piece of a gradient, the first counts it.
        layouts = (self._states[name].layout for name in optimizer.trained_by(self._optimizer))
        return file.assemble(optimizer.counting(graph, [x.is_first_holder(rank) for x in layouts]))

    def _fingerprint(self) -> str:
        given = [*self._inputs, *self._weights.values()]
        kinds = [(x.name, x.role, str(x.value.dtype), x.value.shape) for x in given]
        facts = [self._signature(), kinds, file.write(self._optimizer)]
        return hashlib.sha256(json.dumps(facts).encode()).hexdigest()[:16]

    def _symbols(self, shapes: Sequence[Shape]) -> dict[str, int]:
        """The sizes of a batch, if it is one that the plan takes."""
        symbols = _sizes.bind(self._inputs, shapes)
        _sizes.check(self._stored_guards, symbols)
        for each in self._traced_sizes(symbols):
            _sizes.check(self._guards, each)
        return symbols

    def _traced_sizes(self, symbols: _sizes.Symbols) -> list[_sizes.Symbols]:
        """Those with which the programs will run, for such a batch."""
        return [symbols]

    def _piece_of_input(
        self, name: str, given: torch.Tensor, symbols: _sizes.Symbols
    ) -> torch.Tensor:
        """What a runner takes on this rank: by default the whole."""
        if not isinstance(given, GlobalTensor):
            return given
        whole = Layout.whole(given.shape, self.placement)
        return _transfer.convert(given._piece(), given._layout, whole)

    @abc.abstractmethod
    def _task_of(self, rank: int) -> tuple["Task", "Found"]: ...

    @abc.abstractmethod
    def _signature(self) -> object:
        """JSON that differs if the plans do."""

    @abc.abstractmethod
    def _details(self) -> list[str]: ...

    @abc.abstractmethod
    def _for_evaluation(self) -> "Plan":
        """One for the eval step, with the weights where they are. Every rank calls this."""

    @abc.abstractmethod
    def _runner(self, pieces: Tensors) -> Runner:
        """On this rank's pieces of the weights."""
