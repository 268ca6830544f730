"""Writes the step of one micro-batch. batch.py says how it adds up to the whole.

It takes the micro-batch, the whole of each input that was cut, whether it is the last micro-batch,
and any totals. It returns the step's outputs, and an estimate of each of those totals.
"""

from collections import ChainMap
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import torch

from fatwood._graph import Computed, Given, Graph, Node, Output, Place, Value, as_sizes, mapped
from fatwood._graph.expressions import Expression, substituted
from fatwood._graph.values import Operand
from fatwood._passes import dead_code
from fatwood.distributed._layout import Shape
from fatwood.distributed._planning import batch, loss, step

ROWS = "micro_batch"  # The symbol for its number of rows.

_Sizes = Mapping[str, Expression]  # In place of the whole batch's symbols.


@dataclass(frozen=True)
class MicroStep:
    graph: Graph
    batch: list[str]  # The symbols for the whole batch's number of rows.
    cuts: list[int | None]  # For each of the step's inputs: the dimension, if it is cut.
    joins: list[int | None]  # The same for its outputs.
    totals: list[Given]
    averages_gradients: bool


def _shape(value: Value, sizes: _Sizes) -> tuple[Expression, ...]:
    return tuple(substituted(size, sizes) for size in value.shape)


def _resized(value: Value, sizes: _Sizes, number: int | None = None) -> Value:
    return Value(value.number if number is None else number, value.dtype, _shape(value, sizes))


def _sized(node: Node, sizes: _Sizes) -> Node:
    """Where the batch size is a number to compute with, it is the whole batch's."""
    if node.name == "squeeze":  # A micro-batch of one row must stay.
        args = [node.args[0], as_sizes(_shape(node.defines[0], sizes))]
        return replace(node, op="aten::reshape", args=args, kwargs={})

    def resized(leaf: Operand) -> Operand:
        return Computed(substituted(leaf.expression, sizes)) if isinstance(leaf, Computed) else leaf

    def own(name: str, operand: Operand) -> Operand:
        is_number = name in node.operator.numeric and node.name != "arange"
        return operand if is_number else mapped(operand, resized)

    args = list(map(own, node.operator.defaults, node.args))
    return replace(node, args=args, kwargs={key: own(key, x) for key, x in node.kwargs.items()})


class _Writer:
    """Its dicts lead from the step's values to those that it writes."""

    def __init__(
        self, graph: Graph, division: batch.Division, symbols: Sequence[str], parts: int
    ) -> None:
        self._graph, self._division = graph, division
        self._part = part = dict.fromkeys(symbols, ROWS)
        self._count = "min", parts, symbols[0]  # Of the micro-batches that have rows.
        self._share = "/", ROWS, symbols[0]
        self._numbers = graph.unused_numbers()
        self.own: dict[Value, Value] = {weight.value: weight.value for weight in graph.weights}
        self._in_whole: dict[Value, Value] = {}  # Where the whole batch has another version.
        self._copies: dict[Value, Value] = {}  # Of state, since each micro-batch changes its own.
        self._nodes: list[Node] = []
        self.totals: list[Given] = []
        self.estimates: list[Output] = []

        inputs = list(zip(graph.stages[0].inputs, division.cuts, strict=True))
        self.own |= {x.value: _resized(x.value, {} if dim is None else part) for x, dim in inputs}
        self.inputs = [replace(given, value=self.own[given.value]) for given, _ in inputs]
        for given in (given for given, dim in inputs if dim is not None):
            value = self._in_whole[given.value] = _resized(given.value, {}, next(self._numbers))
            self.inputs.append(replace(given, name=f"whole/{given.name}", value=value))
        self._is_last = Value(next(self._numbers), torch.bool, ())
        self.inputs.append(Given("micro/is_last", self._is_last))

        memory = graph.aliases.memory
        self._last_writes = {
            weight: time
            for time, node in enumerate(graph.nodes)
            for value in node.changes
            for weight in division.state
            if memory(value) == memory(weight)
        }

    def _add(self, op: str, *args: Operand, like: Value | None = None) -> Value:
        """With no `like`, it works in place."""
        result = like and _resized(like, self._part, next(self._numbers))
        self._nodes.append(Node(op, list(args), [result]))
        made: Value = result or args[0]
        return made

    def nodes(self, times: range, is_backward: bool) -> list[Node]:
        self._nodes = []
        for time in times:
            node, handling = self._graph.nodes[time], self._division.handlings[time]
            if handling.on_whole:
                self._add_whole(node, handling.on_part)
            if handling.on_part:
                self._add_part(node, handling.is_void)
            is_scaled = not is_backward or self._division.averages_gradients
            for value in handling.sums * is_scaled:
                self._add("aten::mul_.Scalar", self.own[value], Computed(self._count))
            for value in handling.means:
                factor = Computed(("*", self._count, self._share))
                self._add("aten::mul_.Scalar", self.own[value], factor)
            for value in handling.shares:
                self._add("aten::mul_.Scalar", self.own[value], Computed(self._share))
            if self._division.needs_totals and not is_backward:
                for value in handling.sums + handling.means:
                    self._take_total(self.own[value])
            for weight in (weight for weight, last in self._last_writes.items() if last == time):
                copy = self._copies[weight]
                kept = self._add("aten::where.self", self._is_last, copy, weight, like=weight)
                self._add(step.UPDATE, weight, kept)
        return self._nodes

    def _add_whole(self, node: Node, is_second: bool) -> None:
        made = self._in_whole if is_second else self.own
        for value in node.defines:
            made[value] = _resized(value, {}, next(self._numbers) if is_second else None)
        versions = ChainMap({}, self._in_whole, self._copies)
        for value in node.reads:  # It may read the shape of what it has no version of.
            if value not in versions and value.shape != _shape(value, self._part):
                versions[value] = self._add_void(_resized(value, {}, next(self._numbers)))
        sized = _sized(node, {})
        self._nodes.append(sized.reading(ChainMap(versions, self.own)).defining(made))

    def _add_void(self, value: Value) -> Value:
        options = {"dtype": value.dtype, "device": Place.MAIN}
        # A size such as that of all rows but two may be below 0 for a micro-batch.
        sizes = [("max", x, 0) if isinstance(x, tuple) and x[0] == "+" else x for x in value.shape]
        self._nodes.append(Node("aten::zeros", [as_sizes(sizes)], [value], options))
        return value

    def _add_part(self, node: Node, is_void: bool) -> None:
        for value in node.reads:
            if value in self._last_writes and value not in self._copies:
                self._copies[value] = self._add("aten::clone", value, like=value)
        self.own |= {value: _resized(value, self._part) for value in node.defines}
        if is_void:
            for value in node.defines:
                self._add_void(self.own[value])
        else:
            sized = _sized(node, self._part)
            self._nodes.append(sized.reading(ChainMap(self._copies, self.own)).defining(self.own))

    def _take_total(self, value: Value) -> None:
        name = f"total/{len(self.totals)}"
        self.estimates.append(Output(name, self._add("aten::clone", value, like=value)))
        self.totals.append(Given(name, replace(value, number=next(self._numbers))))
        self._add("aten::copy_", value, self.totals[-1].value)


def _needed(training: Graph) -> Graph:
    """Only what the outputs and the weights' gradients need."""
    forward, backward = training.stages
    trained = [output for output in backward.outputs if not output.of_input]
    stages = [forward, replace(backward, outputs=trained)]
    return dead_code.remove(loss.with_counts_apart(replace(training, stages=stages)))


def micro_step(training: Graph, shapes: Sequence[Shape], parts: int) -> MicroStep:
    """For a batch of those shapes, in that many parts."""
    symbols = batch.batch_symbols(training, shapes)
    source = _needed(training)
    division = batch.Division(source, symbols)
    writer = _Writer(source, division, symbols, parts)
    forward, backward = source.stages
    count = len(forward.nodes)
    forward = replace(forward, nodes=writer.nodes(range(count), False))
    backward = replace(backward, nodes=writer.nodes(range(count, len(source.nodes)), True))
    outputs = [*forward.outputs, *writer.estimates]
    forward = replace(forward, inputs=writer.inputs + writer.totals, outputs=outputs)
    graph = replace(source, stages=[stage.returning(writer.own) for stage in (forward, backward)])
    return MicroStep(
        graph, symbols, division.cuts, division.joins, writer.totals, division.averages_gradients
    )
