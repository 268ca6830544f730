"""Plans in which every rank runs every op, on its own pieces."""

import fnmatch
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch

from fatwood import _C
from fatwood._graph import Given, Graph
from fatwood.distributed import _job, _layout, _sizes, _transfer
from fatwood.distributed._costs import Costs
from fatwood.distributed._layout import BROADCAST, Codes, Placement, Shape
from fatwood.distributed._plan import Plan, in_bytes, in_seconds, table
from fatwood.distributed._planning import lowering, optimizer, solver, step
from fatwood.distributed._planning.artifacts import Artifacts
from fatwood.distributed._planning.choices import Choices, Port
from fatwood.distributed._planning.factors import Tiling
from fatwood.distributed._tensor import GlobalTensor


def _options(choices: Choices, given: Given, fits: Callable[[Codes], bool]) -> list[int]:
    """Those of a weight or an input whose codes, for its own dimensions, fit."""
    port = Port(choices.given[given.value], 0)
    every = range(len(choices.all[port.choice].options))
    return [i for i in every if fits(choices.tiling(port, i).coarse_codes())]


def _named(choices: Choices) -> list[Given]:
    weights = [weight for weight in choices.step.weights if weight.role != "constant"]
    return [*choices.step.stages[0].inputs, *weights]


def _pinned(choices: Choices, pins: Mapping[str, Any]) -> list[Sequence[int]]:
    """The options that are left to each choice."""
    options: list[Sequence[int]] = [range(len(each.options)) for each in choices.all]
    mesh = choices.placement.shape
    for pattern, sbp in pins.items():
        named = _named(choices)
        found = [x for x in named if x.name == pattern or fnmatch.fnmatchcase(x.name, pattern)]
        if not found:
            raise ValueError(
                f"The pin `{pattern}` names no input or weight. There are "
                f"{[given.name for given in named[:8]]}{' and more' * (len(named) > 8)}."
            )
        for given in found:
            asked = _layout.codes_of(sbp, choices.placement, len(given.value.shape))
            codes = tuple(code if n > 1 else BROADCAST for code, n in zip(asked, mesh, strict=True))
            options[choices.given[given.value]] = kept = _options(choices, given, codes.__eq__)
            if not kept:
                raise ValueError(
                    f"`{given.name}` cannot be pinned to {sbp}. It is never a partial sum, and a "
                    f"split needs a factor for all ranks among {choices.factored[given.value]}."
                )
    return options


def _baselines(choices: Choices) -> dict[str, dict[int, list[int]]]:
    """Data parallelism splits the batch and no weight. Tensor parallelism splits every matrix."""
    real = [axis for axis, count in enumerate(choices.placement.shape) if count > 1]

    def everywhere(given: Given, fits: Callable[[int], bool]) -> list[int]:
        return _options(choices, given, lambda codes: all(fits(codes[axis]) for axis in real))

    data, tensor = {}, {}
    for given in _named(choices):
        choice, whole = choices.given[given.value], everywhere(given, BROADCAST.__eq__)
        is_input = given.role == "input"
        is_matrix = given.role == "parameter" and len(given.value.shape) > 1
        data[choice] = (is_input and everywhere(given, lambda code: code == 0)) or whole
        if is_matrix or is_input:
            tensor[choice] = (is_matrix and everywhere(given, lambda code: code >= 0)) or whole
    return {"data parallel": data, "tensor parallel": tensor}


def _solve(
    choices: Choices, options: list[Sequence[int]], limit: float, seconds: float
) -> dict[str, Any]:
    problem = choices.problem.restricted(options)
    if (least := problem.least_memory()) > limit:
        raise ValueError(
            f"No plan fits in {limit:,.0f} bytes a rank. The least that would do is {least:,} "
            f"({in_bytes(least)}). Raise memory_limit, use more ranks or fewer pins, or shrink the "
            "batch."
        )
    baselines = {}
    for name, allowed in _baselines(choices).items():
        kept = {c: [i for i, x in enumerate(options[c]) if x in own] for c, own in allowed.items()}
        if all(kept.values()):  # The pins allow it.
            baselines[name] = kept
    found = solver.solve(problem, limit, seconds, baselines)
    return {
        "picks": [each[pick] for each, pick in zip(options, found.picks, strict=True)],
        "bound": found.bound,
        "baselines": {k: (problem.time(x), problem.memory(x)) for k, x in found.baselines.items()},
    }


class ShardedPlan(Plan):
    def __init__(
        self,
        artifacts: Artifacts,
        shapes: Sequence[Shape],
        placement: Placement,
        costs: Costs,
        limit: float,
        pins: Mapping[str, Any],
        seconds: float,
        homes: Mapping[str, Tiling] | None = None,
    ) -> None:
        """`homes` are the weights' layouts, if another plan has chosen them."""
        self._shapes, self._costs, self._seconds = shapes, costs, seconds
        example = _sizes.of_example(artifacts.step, shapes)
        prepared = step.prepare(artifacts.step, example, placement.type, True)
        moments = optimizer.moments_per_parameter(artifacts.optimizer)
        choices = Choices(prepared.graph, example, placement, costs, moments, homes or {})
        self._choices = choices
        options = _pinned(choices, pins)
        if _job.has_ranks(placement._flat):  # A time limit makes a solver's answers differ.
            _job.agree(f"a plan of {len(options)} choices on {placement}", _job.everyone())
            found = _job.from_first_rank(lambda: _solve(choices, options, limit, seconds))
        else:
            found = _solve(choices, options, limit, seconds)
        self._picks: list[int] = found["picks"]
        self._baselines: dict[str, tuple[float, int]] = found["baselines"]
        self._limit = limit

        def tilings(held: Sequence[Given]) -> dict[str, Tiling]:
            return {given.name: self._tiling(Port(choices.given[given.value], 0)) for given in held}

        inputs = prepared.graph.stages[0].inputs
        self._input_ports = {given.name: Port(choices.given[given.value], 0) for given in inputs}
        cost = choices.problem.time(self._picks)
        super().__init__(
            placement=placement,
            cost=cost,
            memory=choices.problem.memory(self._picks),
            gap=max(0.0, 1 - found["bound"] / cost),
            artifacts=artifacts,
            prepared=prepared,
            homes=tilings(_named(choices)[len(inputs) :]),
        )

    def _tiling(self, port: Port, symbols: _sizes.Symbols | None = None) -> Tiling:
        return self._choices.tiling(port, self._picks[port.choice], symbols)

    def _for_evaluation(self) -> Plan:
        known = self._shapes, self.placement, self._costs
        artifacts = self._artifacts.for_evaluation()
        return ShardedPlan(artifacts, *known, math.inf, {}, self._seconds, self._homes)

    def _lower(self, rank: int) -> Graph:
        return lowering.lower(self._choices, self._picks, rank)

    def _signature(self) -> object:
        return self._picks

    def _run(
        self,
        program: _C.RankProgram,
        inputs: Sequence[torch.Tensor],
        symbols: _sizes.Symbols,
        seed: int,
    ) -> tuple[list[torch.Tensor], list[torch.Tensor]]:
        shape = 0, *(symbols[name] for name in sorted(symbols))
        device = _job.device_for(self.placement.type)
        run = program.start(seed)
        outputs = run.next_stage([torch.empty(shape, dtype=torch.uint8, device=device), *inputs])
        return outputs, run.next_stage([])

    def _piece_of_input(
        self, name: str, given: torch.Tensor, symbols: _sizes.Symbols
    ) -> torch.Tensor:
        tiling, rank = self._tiling(self._input_ports[name], symbols), _job.rank()
        if isinstance(given, GlobalTensor) and (layout := tiling.as_layout()):
            return _transfer.convert(given._piece(), given._layout, layout)
        whole = super()._piece_of_input(name, given, symbols)
        return tiling.cut(whole, rank) if rank in self.placement._flat else whole

    def _details(self) -> list[str]:
        transfers = sum(
            each[self._picks[a], self._picks[b]]
            for (a, b), each in self._choices.problem.links.items()
        )
        lines = [f"Boxing takes {in_seconds(transfers)} of that."]
        if self._limit < math.inf:
            lines.append(f"The memory limit is {in_bytes(self._limit)}.")
        for name, (seconds, memory) in self._baselines.items():
            lines.append(f"Pure {name}: {in_seconds(seconds)} and {in_bytes(memory)}.")
        if self._choices.unsplit:
            ops = ", ".join(sorted(self._choices.unsplit))
            lines.append(f"With no sharding rule, and so whole on every rank: {ops}.")
        tilings = [(name, self._tiling(port)) for name, port in self._input_ports.items()]
        tilings += self._homes.items()
        return [*lines, "", *table([(name, str(list(x.shape)), str(x)) for name, x in tilings])]
