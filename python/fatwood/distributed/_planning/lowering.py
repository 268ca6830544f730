"""Writes the ranks' program for a sharded step: the nodes on their pieces, with boxing between."""

import functools
import itertools
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import torch

from fatwood._graph import Computed, Given, Graph, Node, Output, Stage, Value, as_sizes, mapped
from fatwood._graph.expressions import Expression
from fatwood.distributed import _patterns, _sizes
from fatwood.distributed._layout import BROADCAST, PARTIAL, Codes
from fatwood.distributed._planning import sums
from fatwood.distributed._planning.boxes import Writer
from fatwood.distributed._planning.choices import Choices, Delivery, Port
from fatwood.distributed._planning.factors import finer
from fatwood.distributed._planning.homes import SUM
from fatwood.distributed._planning.problem import Picks
from fatwood.distributed._planning.routes import FIRST, Hop
from fatwood.distributed._planning.step import UPDATE


def _filled(item: Any, values: Iterator[Value]) -> Any:
    """With the next of `values` in place of each that it has."""
    return mapped(item, lambda leaf: next(values) if isinstance(leaf, Value) else leaf)


def carrier_for(symbols: _sizes.Symbols, device: torch.device) -> torch.Tensor:
    """A program's first input. It is empty, and its shape has the sizes that no piece shows."""
    shape = 0, *(symbols[name] for name in sorted(symbols))
    return torch.empty(shape, dtype=torch.uint8, device=device)


class _Lowering:
    def __init__(self, choices: Choices, picks: Picks) -> None:
        self._choices, self._picks, self._mesh = choices, picks, choices.mesh
        self._numbers = itertools.count()
        self._writer = Writer(self._mesh, self._numbers)
        self._held: dict[Port, Value] = {}
        self._piece = functools.cache(self._mesh.coarse_piece)

    def _shape(self, port: Port) -> list[Expression]:
        """Of this rank's piece."""
        extents = self._choices.extents(self._choices.value_at(port))
        return self._piece(extents, self._choices.codes_at(port, self._picks))

    def _boxed(self, tensor: Value, codes: Codes, hops: list[Hop], reader: Port) -> Value:
        if not hops:
            return tensor
        whole = finer(self._choices.extents(self._choices.value_at(reader)))
        boxed = self._writer.boxed(tensor, whole, codes, hops)
        return self._writer.reshaped(boxed, self._shape(reader))

    def _read(self, port: Port, reader: Port) -> Value:
        return self._boxed(
            self._held[port], *self._choices.route(port, reader, self._picks), reader
        )

    def _equalized(self, tensor: Value, port: Port) -> Value:
        """Ranks that ought to have one piece get that of the first of them."""
        codes, counts = self._choices.codes_at(port, self._picks), self._mesh.sharing_rows
        axes = [axis for axis, code in enumerate(codes) if code == BROADCAST and counts[axis] > 1]
        return self._boxed(tensor, codes, [Hop(axis, FIRST, BROADCAST) for axis in axes], port)

    def _give(self, given: Given) -> Given:
        port = Port(self._choices.given[given.value], 0)
        self._held[port] = self._writer.define(given.value, self._shape(port))
        return replace(given, value=self._held[port])

    def _run(self, index: int) -> None:
        choice = self._choices.all[index]
        read = [self._read(port, Port(index, i)) for i, port in enumerate(choice.reads)]
        if (node := choice.node) is None:
            self._held[Port(index, 0)] = read[0]
            return
        ports = [Port(index, i) for i in range(len(read), len(choice.values))]
        shapes = list(map(self._shape, ports))
        results = list(map(self._writer.define, choice.values[len(read) :], shapes))

        (call, row, *_), pieces = self._choices.forms[node], iter(read)
        op, changes = _patterns.for_pieces(call, row, [*map(as_sizes, shapes)])
        named = {name: _filled(x, pieces) for name, x in node.arguments.items()} | changes
        if op is call.op:
            keywords = {name: named[name] for name in node.kwargs}
            node = replace(node, args=list(named.values())[: len(node.args)], kwargs=keywords)
        else:
            node = replace(node, op=op.name(), args=[named["self"], *changes.values()], kwargs={})
        self._writer.nodes.append(replace(node, results=_filled(node.results, iter(results))))
        for port, result in zip(ports, results, strict=True):
            self._held[port] = self._equalized(result, port) if call.is_random() else result

    def _gradient(self, delivery: Delivery) -> Output:
        home = Port(self._choices.given[delivery.weight.value], SUM)
        tensor, is_shared = self._held[delivery.port], self._mesh.has_replicas
        if is_shared and self._choices.codes_at(home, self._picks)[0] != PARTIAL:
            counts = [Computed(sums.COUNTS)]
            tensor = self._writer.apply("aten::mul.Tensor", tensor, counts, tensor.shape)
        route = self._choices.route(delivery.port, home, self._picks, True)
        return Output(delivery.weight.name, self._boxed(tensor, *route, home))

    def _stage(self, index: int) -> Stage:
        stage, choices = self._choices.step.stages[index], self._choices
        inputs, gradients = list(map(self._give, stage.inputs)), []
        self._writer.nodes = []
        for item in choices.stages[index]:
            if not isinstance(item, Delivery):
                self._run(item)
            elif item.is_gradient:
                gradients.append(self._gradient(item))
            else:
                home = Port(choices.given[item.weight.value], 0)
                args = [self._held[home], self._read(item.port, home)]
                self._writer.nodes.append(Node(UPDATE, args, [None]))
        others = [output for output in stage.outputs if output.of_input or not index]
        pairs = zip(others, choices.outputs[index], strict=True)
        outputs = [replace(output, value=self._held[port]) for output, port in pairs]
        if not index:
            carrier = Value(next(self._numbers), torch.uint8, (0, *sorted(choices.example)))
            inputs.insert(0, Given("plan/sizes", carrier))
        return Stage(stage.name, inputs, self._writer.nodes, gradients + outputs)

    def graph(self) -> Graph:
        weights = list(map(self._give, self._choices.step.weights))
        return replace(self._choices.step, weights=weights, stages=[*map(self._stage, (0, 1))])


def lower(choices: Choices, picks: Picks) -> Graph:
    return _Lowering(choices, picks).graph()
