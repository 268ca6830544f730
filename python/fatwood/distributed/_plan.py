"""Plans: how the ranks of a placement share a training step."""

import abc
import hashlib
import json
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import torch

from fatwood import _C
from fatwood._graph import Graph, file
from fatwood._passes import Passes, optimize
from fatwood.distributed import _sizes, _transfer
from fatwood.distributed._layout import Layout, Placement, Shape
from fatwood.distributed._tensor import GlobalTensor

if TYPE_CHECKING:
    from fatwood.distributed._planning.artifacts import Artifacts
    from fatwood.distributed._planning.factors import Tiling
    from fatwood.distributed._planning.step import Prepared


def in_seconds(seconds: float) -> str:
    return f"{seconds:.3g} s" if seconds >= 1 else f"{seconds * 1e3:.3g} ms"


def in_bytes(size: float) -> str:
    power = sum(size >= 1000**each for each in (1, 2, 3, 4))
    return f"{size / 1000**power:.3g} {('bytes', 'kB', 'MB', 'GB', 'TB')[power]}"


def table(rows: Sequence[Sequence[str]]) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]


class Plan(abc.ABC):
    """What `plan` and `pipeline` return, and a Trainer runs. Print it to see what was chosen.

    Attributes:
        placement: Its ranks.
        cost: The seconds that a step of the example's sizes is estimated to take.
        memory: The bytes that the fullest rank keeps: weights, gradients, the optimizer's state,
            and what the backward pass needs of the forward pass.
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
        homes: Mapping[str, "Tiling"],
    ) -> None:
        """Private."""
        self.placement, self.cost, self.memory, self.gap = placement, cost, memory, gap
        self._artifacts, self._homes, step = artifacts, homes, prepared.graph
        self._optimizer, self._inputs = artifacts.optimizer, artifacts.inputs
        self._outputs = artifacts.step.stages[0].returned
        self._stored_guards = [node for node in artifacts.step.nodes if node.is_guard]
        self._guards = prepared.guards
        self._weights = {weight.name: weight for weight in step.weights if weight.name in homes}
        self._gradients = [output.name for output in step.stages[1].outputs]
        self._is_direct = bool(step.settings.get("direct"))

    def show_program(self, rank: int) -> str:
        """The training program of that rank, as text."""
        if rank not in self.placement._flat:
            raise ValueError(f"Rank {rank} is not in {self.placement}.")
        return self._program(rank).show()

    def __str__(self) -> str:
        ranks = " x ".join(map(str, self.placement.shape))
        head = (
            f"On {ranks} {self.placement.type} ranks: {in_seconds(self.cost)} a step, "
            f"{in_bytes(self.memory)} a rank, optimality gap {self.gap:.2%}."
        )
        return "\n".join([head, *self._details()])

    def _program(self, rank: int) -> _C.StoredProgram:
        passes = Passes(direct_kernels=self._is_direct)
        return file.assemble(optimize(self._lower(rank), passes))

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
        """What `_run` takes on this rank: by default the whole."""
        if not isinstance(given, GlobalTensor):
            return given
        whole = Layout.whole(given.shape, self.placement)
        return _transfer.convert(given._piece(), given._layout, whole)

    @abc.abstractmethod
    def _lower(self, rank: int) -> Graph: ...

    @abc.abstractmethod
    def _signature(self) -> object:
        """JSON that differs if the plans do."""

    @abc.abstractmethod
    def _details(self) -> list[str]: ...

    @abc.abstractmethod
    def _for_evaluation(self) -> "Plan":
        """One for the eval step, with the weights where they are. Every rank calls this."""

    @abc.abstractmethod
    def _run(
        self,
        program: _C.RankProgram,
        inputs: Sequence[torch.Tensor],
        symbols: _sizes.Symbols,
        seed: int,
    ) -> tuple[list[torch.Tensor], list[torch.Tensor]]:
        """The whole of each output, and this rank's piece of each of `_gradients`."""
