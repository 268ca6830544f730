"""Writes one rank's program for a sharded step: the nodes on its pieces, with boxing between."""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import torch

from fatwood._graph import Given, Graph, Node, Output, Stage, Value, as_sizes, mapped
from fatwood._graph.expressions import Expression
from fatwood.distributed import _boxing, _patterns, _sizes
from fatwood.distributed._planning import buckets, nodes
from fatwood.distributed._planning.choices import Choices, Delivery, Port
from fatwood.distributed._planning.factors import Tiling, finer
from fatwood.distributed._planning.problem import Picks
from fatwood.distributed._planning.step import UPDATE


def _filled(item: Any, values: Iterator[Value]) -> Any:
    """With the next of `values` in place of each that it has."""
    return mapped(item, lambda leaf: next(values) if isinstance(leaf, Value) else leaf)


class _Lowering:
    def __init__(self, choices: Choices, picks: Picks, rank: int) -> None:
        self._choices, self._picks, self._rank = choices, picks, rank
        self._numbers = itertools.count()
        self._held: dict[Port, Value] = {}
        self._nodes: list[Node] = []

    def _tiling(self, port: Port) -> Tiling:
        return self._choices.tiling(port, self._picks[port.choice])

    def _define(self, like: Value, shape: Sequence[Expression]) -> Value:
        return Value(next(self._numbers), like.dtype, tuple(shape))

    def _apply(
        self, op: str, tensor: Value, settings: Sequence[Any], shape: Sequence[Expression]
    ) -> Value:
        result = self._define(tensor, shape)
        args = [tensor, *(list(x) if isinstance(x, tuple) else x for x in settings)]
        self._nodes.append(Node(op, args, [result]))
        return result

    def _reshaped(self, tensor: Value, shape: Sequence[Expression]) -> Value:
        is_same = tensor.shape == tuple(shape)
        return tensor if is_same else self._apply("aten::reshape", tensor, [as_sizes(shape)], shape)

    def _finer_whole(self, port: Port) -> tuple[Expression, ...]:
        """The whole tensor's shape, with a dimension for each factor."""
        return finer(self._choices.extents(self._choices.value_at(port)))

    def _finer_shape(self, port: Port) -> list[Expression]:
        """The same for this rank's piece."""
        layout = self._tiling(port).layout
        return _sizes.of_piece(self._finer_whole(port), layout.placement, layout.codes, self._rank)

    def _shape(self, port: Port) -> list[Expression]:
        """Of this rank's piece."""
        sizes = iter(self._finer_shape(port))
        return [_sizes.product([next(sizes) for _ in own]) for own in self._tiling(port).factored]

    def _box(self, tensor: Value, port: Port, reader: Port | None) -> Value:
        """With no `reader`, ranks that ought to have one piece get that of the first of them."""
        source, target = self._tiling(port).layout, self._tiling(reader or port).layout
        if ranks := buckets.adders(source, target, self._rank):
            return self._apply("fatwood_comm::all_reduce", tensor, [ranks, False], tensor.shape)
        boxing = _boxing.between(source, target) if reader else _boxing.from_first_holders(source)
        whole = self._finer_whole(port)
        if whole == source.shape:
            calls = boxing.calls_of(self._rank)
        else:  # What goes where depends on the batch's sizes.
            ranks, mesh = source.placement._flat, source.placement.shape
            settings = as_sizes(whole), ranks, mesh, source.codes, target.codes, not reader
            late = _boxing.Call("box", settings, tuple(self._finer_shape(reader or port)))
            calls = [late] if reader or any(boxing.rounds) else []
        if calls:
            tensor = self._reshaped(tensor, self._finer_shape(port))
        for call in calls:
            tensor = self._apply(f"fatwood_comm::{call.op}", tensor, call.arguments, call.shape)
        return self._reshaped(tensor, self._shape(reader or port))

    def _read(self, port: Port, reader: Port) -> Value:
        is_same = self._tiling(port) == self._tiling(reader)
        return self._held[port] if is_same else self._box(self._held[port], port, reader)

    def _give(self, given: Given) -> Given:
        port = Port(self._choices.given[given.value], 0)
        self._held[port] = self._define(given.value, self._shape(port))
        return replace(given, value=self._held[port])

    def _run(self, index: int) -> None:
        choice = self._choices.all[index]
        read = [self._read(port, Port(index, i)) for i, port in enumerate(choice.reads)]
        if (node := choice.node) is None:
            self._held[Port(index, 0)] = read[0]
            return
        ports = [Port(index, i) for i in range(len(read), len(choice.values))]
        shapes = list(map(self._shape, ports))
        results = list(map(self._define, choice.values[len(read) :], shapes))

        call, pieces = self._choices.calls[node], iter(read)
        op, changes = _patterns.for_pieces(call, self._choices.rows[node], [*map(as_sizes, shapes)])
        named = {name: _filled(x, pieces) for name, x in node.arguments.items()} | changes
        if op is call.op:
            keywords = {name: named[name] for name in node.kwargs}
            node = replace(node, args=list(named.values())[: len(node.args)], kwargs=keywords)
        else:
            node = replace(node, op=op.name(), args=[named["self"], *changes.values()], kwargs={})
        self._nodes.append(replace(node, results=_filled(node.results, iter(results))))
        for port, result in zip(ports, results, strict=True):
            self._held[port] = self._box(result, port, None) if call.is_random() else result

    def _summed(self, terms: list[Value], ranks: buckets.Ranks) -> list[Value]:
        sizes = [math.prod(term.shape) for term in terms]
        joined, *others = flat = [self._reshaped(x, [n]) for x, n in zip(terms, sizes, strict=True)]
        if others:
            joined = self._define(joined, [sum(sizes)])
            self._nodes.append(Node("aten::cat", [flat], [joined]))
        total = self._apply("fatwood_comm::all_reduce", joined, [ranks, False], joined.shape)
        runs = itertools.pairwise([0, *itertools.accumulate(sizes)])
        return [
            self._reshaped(self._apply("aten::slice.Tensor", total, [0, a, b], [b - a]), x.shape)
            for x, (a, b) in zip(terms, runs, strict=True)
        ]

    def _home(self, delivery: Delivery) -> Port:
        return Port(self._choices.given[delivery.weight.value], 0)

    def _gradients(self, deliveries: list[Delivery]) -> list[Output]:
        values, terms = {}, {}
        for delivery in deliveries:
            name, home = delivery.weight.name, self._home(delivery)
            source, target = self._tiling(delivery.port).layout, self._tiling(home).layout
            if ranks := buckets.adders(source, target, self._rank):
                values[name] = self._held[delivery.port]
                terms[name] = ranks, nodes.without_data(values[name], {})
            else:
                values[name] = self._read(delivery.port, home)
        for ranks, names in buckets.fill(terms):
            sums = self._summed([values[name] for name in names], ranks)
            values.update(zip(names, sums, strict=True))
        return [Output(name, value) for name, value in values.items()]

    def _carrier(self) -> Given:
        """An empty input whose shape has the whole batch's sizes, which no piece shows."""
        shape = 0, *sorted(self._choices.example)
        return Given("plan/sizes", Value(next(self._numbers), torch.uint8, shape))

    def graph(self) -> Graph:
        whole = self._choices.step
        weights = list(map(self._give, whole.weights))
        stages = []
        for stage, items in zip(whole.stages, self._choices.stages, strict=True):
            inputs, gradients, self._nodes = list(map(self._give, stage.inputs)), [], []
            for item in items:
                if not isinstance(item, Delivery):
                    self._run(item)
                elif item.is_gradient:
                    gradients.append(item)
                else:
                    args = [self._held[self._home(item)], self._read(item.port, self._home(item))]
                    self._nodes.append(Node(UPDATE, args, [None]))
            if stage.name == "forward":
                pairs = zip(stage.outputs, self._choices.outputs, strict=True)
                outputs = [Output(output.name, self._held[port]) for output, port in pairs]
                inputs.insert(0, self._carrier())
            else:
                outputs = self._gradients(gradients)
            stages.append(Stage(stage.name, inputs, self._nodes, outputs))
        return replace(whole, weights=weights, stages=stages)


def lower(choices: Choices, picks: Picks, rank: int) -> Graph:
    return _Lowering(choices, picks, rank).graph()
