"""Sets out what a plan has to choose for a step, and what each option costs.

Each node chooses a signature, and each weight and input a layout. A value that several nodes read
also chooses a layout to be boxed to once, and so does one that is kept for the backward pass.

The options follow from stand-ins for the sizes, and so hold for any batch. An example gives costs.
"""

import collections
import functools
import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch

from fatwood._graph import Given, Graph, Node, Stage, Value, values_in
from fatwood._graph.expressions import Expression, evaluate
from fatwood._rows.sizes import Sizes
from fatwood.distributed import _costs, _patterns, _signatures, _sizes
from fatwood.distributed._costs import Costs, Times
from fatwood.distributed._layout import BROADCAST, PARTIAL, Codes, Layout, Placement, largest_piece
from fatwood.distributed._planning import buckets, factors, nodes, work
from fatwood.distributed._planning.factors import Factored, Tiling, finer
from fatwood.distributed._planning.problem import Problem
from fatwood.distributed._planning.step import UPDATE


class Port(NamedTuple):
    """A value as one choice has it."""

    choice: int
    tensor: int  # Its place among that choice's tensors.


@dataclass(frozen=True)
class Choice:
    values: Sequence[Value]  # Operands first.
    options: Sequence[Sequence[Codes]]  # Each has codes for each value.
    reads: Sequence[Port] = ()
    node: Node | None = None  # With none, its one value is given, or is boxed from `reads`.


class Delivery(NamedTuple):
    """A gradient or a buffer's new value, which ends in the layout of its weight."""

    port: Port
    weight: Given
    is_gradient: bool


def read_by(node: Node) -> list[Value]:
    """In the order of the op's schema."""
    return values_in(list(node.arguments.values()))


class Choices:
    def __init__(
        self,
        step: Graph,
        example: _sizes.Symbols,
        placement: Placement,
        costs: Costs,
        moments: int,
        homes: Mapping[str, Tiling],
    ) -> None:
        """The optimizer keeps `moments` tensors for each parameter. `homes` leave no choice."""
        self.step, self.example, self.placement, self._costs = step, example, placement, costs
        self._stand_ins = Sizes(())
        self._extent = functools.cache(self._extent_of)
        self.problem = Problem()
        self.all: list[Choice] = []
        self.stages: list[list[int | Delivery]] = []  # What each does, in order.
        self.given: dict[Value, int] = {}  # The choice of each weight and input.
        self.unsplit: set[str] = set()  # Ops with no rule.
        self._boxing_times = functools.cache(self._all_boxing_times)
        self._layouts = functools.cache(self._layouts_of)

        forward, backward = step.stages
        self._weights = {weight.value: weight for weight in step.weights}
        by_name = {weight.name: weight for weight in step.weights}
        self.calls = {node: nodes.call_of(node, example) for node in step.nodes}
        self.rows = {node: _patterns.row_for(call) for node, call in self.calls.items()}
        self._patterns = {
            node: _patterns.pattern_of(nodes.call_of(node, example, self._shaped), row)
            for node, row in self.rows.items()
        }
        self._factors = self._factor(
            [(output.value, by_name[output.name].value) for output in backward.outputs],
            {x.value: homes[x.name].factored for x in step.weights if x.name in homes},
        )
        self.factored = {value: self._factored_at(value, example) for value in self._factors}

        trained = {output.name for output in backward.outputs}
        for held in step.given:
            copies = 2 + moments if held.role != "input" and held.name in trained else 1
            layouts = self._layouts(finer(self.factored[held.value]), False)
            if held.role == "constant":
                layouts = layouts[:1]
            elif held.role != "input" and held.name in homes:
                layouts = [homes[held.name].layout.codes]
            self.given[held.value] = self._hold(held.value, layouts, copies).choice
        given = {value: Port(choice, 0) for value, choice in self.given.items()}

        readers = [
            collections.Counter([v for node in stage.nodes for v in node.reads] + stage.returned)
            for stage in step.stages
        ]
        self._ports = dict(given)
        self._saved: dict[Value, Port] = {}
        self._add_stage(forward, readers[0], readers[1].keys() - given.keys())
        whole = [(BROADCAST,) * len(placement.shape)]
        self.outputs = [self._hold(x, whole, 0, self._ports[x]) for x in forward.returned]
        self._ports = given | self._saved
        self._add_stage(backward, readers[1], set())
        for output in backward.outputs:
            self._deliver(self._ports[output.value], by_name[output.name], True)

    def _shaped(self, value: Value) -> _patterns.Shaped:
        return _patterns.Shaped(value, tuple(map(self._stand_ins.of, value.shape)), value.dtype)

    def _extent_of(self, stand_in: int) -> Expression:
        found = self._stand_ins.factors_of(stand_in)
        return _sizes.product(
            [*found, -1 if math.prod(_sizes.shape_at(found, self.example)) < 0 else 1]
        )

    def extents(self, value: Value) -> list[list[Expression]]:
        """The factors of each of its dimensions, for any batch."""
        return [list(map(self._extent, own)) for own in self._factors[value]]

    def _factored_at(self, value: Value, symbols: _sizes.Symbols) -> Factored:
        return tuple(_sizes.shape_at(own, symbols) for own in self.extents(value))

    def _factor(
        self, gradients: list[tuple[Value, Value]], settled: Mapping[Value, Factored]
    ) -> dict[Value, Factored]:
        uses: list[factors.Use] = [
            (self._patterns[node], read_by(node) + node.defines) for node in self.step.nodes
        ]
        shapes = {value: self._shaped(value).shape for value in self.step.defined_at}
        for pair in gradients:
            shape = shapes[pair[0]]
            labels = tuple((d, n, ((0, d, 1), (1, d, 1))) for d, n in enumerate(shape) if n > 1)
            uses.append((_patterns.Pattern((shape, shape), 1, labels), pair))
        return factors.factor(shapes, uses, settled)

    def _add_stage(self, stage: Stage, readers: Mapping[Value, int], saved: set[Value]) -> None:
        self.stages.append([])
        shared = {value for value, count in readers.items() if count + (value in saved) > 1}

        def share(value: Value) -> None:
            if value in shared:
                shared.remove(value)
                self._ports[value] = self._hold(
                    value, self._layouts_for(value), 0, self._ports[value]
                )

        for node in stage.nodes:
            if node.op == UPDATE:
                weight, source = read_by(node)
                self._deliver(self._ports[source], self._weights[weight], False)
                continue
            for value in read_by(node):
                share(value)
            self._add_node(node)
            for value in filter(saved.__contains__, node.defines):
                share(value)
                self._saved[value] = self._hold(
                    value, self._layouts_for(value), 1, self._ports[value]
                )

    def _layouts_of(self, shape: tuple[int, ...], with_sums: bool) -> list[Codes]:
        """Those that leave no rank with nothing. The first is all broadcast."""
        single = [BROADCAST, *range(len(shape)), *[PARTIAL] * with_sums]
        mesh = self.placement.shape
        return [
            codes
            for codes in itertools.product(*(single if count > 1 else single[:1] for count in mesh))
            if all(
                shape[code] >= math.prod(n for n, c in zip(mesh, codes, strict=True) if c == code)
                for code in codes
                if code >= 0
            )
        ]

    def _layouts_for(self, value: Value) -> list[Codes]:
        return self._layouts(finer(self.factored[value]), value.dtype != torch.bool)

    def _all_boxing_times(
        self, shape: tuple[int, ...], width: int, is_gradient: bool
    ) -> tuple[dict[Codes, int], Times]:
        every = self._layouts(shape, True)
        size, mesh = math.prod(shape) * width, self.placement.shape
        places = {codes: i for i, codes in enumerate(every)}
        if is_gradient:
            return places, buckets.boxing_times(size, mesh, self._costs, every)
        return places, _costs.boxing_times(size, mesh, self._costs, every, every)

    def _bytes(self, value: Value, codes: Codes) -> int:
        elements = largest_piece(finer(self.factored[value]), self.placement.shape, codes)
        return elements * value.dtype.itemsize

    def _link(self, source: Port, target: Port, is_gradient: bool = False) -> None:
        value = self.value_at(source)
        shape, width = finer(self.factored[value]), value.dtype.itemsize
        places, times = self._boxing_times(shape, width, is_gradient)
        rows, columns = (
            [places[option[port.tensor]] for option in self.all[port.choice].options]
            for port in (source, target)
        )
        self.problem.link(source.choice, target.choice, times[np.ix_(rows, columns)])

    def _add(self, choice: Choice, times: Sequence[float], memories: Sequence[float]) -> int:
        index = self.problem.add(times, memories)
        self.all.append(choice)
        for tensor, port in enumerate(choice.reads):
            self._link(port, Port(index, tensor))
        if self.stages:
            self.stages[-1].append(index)
        return index

    def _hold(
        self, value: Value, layouts: list[Codes], copies: int, source: Port | None = None
    ) -> Port:
        sizes = [self._bytes(value, codes) for codes in layouts]
        # The optimizer reads all the copies of a parameter, and writes all but its gradient.
        times = [(copies > 1) * (2 * copies - 1) * n / self._costs.memory_bandwidth for n in sizes]
        choice = Choice([value], [[codes] for codes in layouts], [source] if source else [])
        return Port(self._add(choice, times, [copies * n for n in sizes]), 0)

    def _deliver(self, port: Port, weight: Given, is_gradient: bool) -> None:
        if self.factored[weight.value] != self.factored[self.value_at(port)]:
            raise ValueError(
                f"The step reshapes `{weight.name}` in ways that have no common split."
            )
        self._link(port, Port(self.given[weight.value], 0), is_gradient)
        self.stages[-1].append(Delivery(port, weight, is_gradient))

    def _add_node(self, node: Node) -> None:
        call, pattern, costs = self.calls[node], self._patterns[node], self._costs
        values = read_by(node) + node.defines
        splits = [
            split._replace(size=evaluate(self._extent(split.size), self.example))
            for split in factors.splits_of(pattern, [self._factors[value] for value in values])
        ]
        found = list(_signatures.signatures(pattern, splits, self.placement.shape, False))
        if self.rows[node] is None:
            self.unsplit.add(node.op)
        flops, touched = work.flops_of(call), [] if node.is_view else values
        times = []
        for codes, share in found:
            sizes = [self._bytes(value, each) for value, each in zip(touched, codes, strict=False)]
            times.append(flops * share / costs.flops + sum(sizes) / costs.memory_bandwidth)
            if call.is_random():  # Ranks that hold the same piece take the first one's draw.
                times[-1] += sum(
                    link.latency + sizes[-1] / link.bandwidth
                    for link, code, count in zip(
                        costs.links, codes[-1], self.placement.shape, strict=True
                    )
                    if code == BROADCAST and count > 1
                )
        reads = [self._ports[value] for value in values[: pattern.operands]]
        choice = Choice(values, [each.codes for each in found], reads, node)
        index = self._add(choice, times, [0] * len(times))
        for tensor in range(pattern.operands, len(values)):
            self._ports[values[tensor]] = Port(index, tensor)

    def value_at(self, port: Port) -> Value:
        return self.all[port.choice].values[port.tensor]

    def tiling(self, port: Port, option: int, symbols: _sizes.Symbols | None = None) -> Tiling:
        """By default at the example's sizes."""
        value, codes = self.value_at(port), self.all[port.choice].options[option][port.tensor]
        factored = self._factored_at(value, symbols) if symbols else self.factored[value]
        return Tiling(factored, Layout(finer(factored), self.placement, codes))
