"""Writes one rank's program for a sharded step: the nodes on its pieces, with boxing between."""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any

from fatwood._capture.graph import reference
from fatwood._passes.analysis import Draft, Json, arguments
from fatwood.distributed import _boxing, _patterns
from fatwood.distributed._planning import buckets, nodes
from fatwood.distributed._planning.choices import Choices, Delivery, Port
from fatwood.distributed._planning.factors import Tiling
from fatwood.distributed._planning.problem import Picks
from fatwood.distributed._planning.step import UPDATE


def _filled(item: Any, bindings: Iterator[Json]) -> Any:
    """With the next of `bindings` in place of each value."""
    if isinstance(item, list):
        return [_filled(each, bindings) for each in item]
    return next(bindings) if isinstance(item, dict) and "value" in item else item


class _Lowering:
    def __init__(self, choices: Choices, picks: Picks, rank: int) -> None:
        self._choices, self._picks, self._rank = choices, picks, rank
        self._numbers = itertools.count()
        self._held: dict[Port, Json] = {}
        self._nodes: list[Json] = []

    def _tiling(self, port: Port) -> Tiling:
        return self._choices.tiling(port, self._picks[port.choice])

    def _define(self, like: Json, shape: Sequence[int]) -> Json:
        return {"value": next(self._numbers), "type": like["type"], "shape": list(shape)}

    def _apply(self, op: str, tensor: Json, settings: Sequence[Any], shape: Sequence[int]) -> Json:
        result = self._define(tensor, shape)
        args = [reference(tensor), *(list(x) if isinstance(x, tuple) else x for x in settings)]
        self._nodes.append({"op": op, "args": args, "results": [result]})
        return result

    def _reshaped(self, tensor: Json, shape: Sequence[int]) -> Json:
        is_same = tensor["shape"] == list(shape)
        return tensor if is_same else self._apply("aten::reshape", tensor, [shape], shape)

    def _box(self, tensor: Json, boxing: _boxing.Boxing, source: Tiling, target: Tiling) -> Json:
        if calls := boxing.calls_of(self._rank):
            tensor = self._reshaped(tensor, source.layout.local_shape(self._rank))
        for call in calls:
            tensor = self._apply(f"fatwood_comm::{call.op}", tensor, call.arguments, call.shape)
        return self._reshaped(tensor, target.local_shape(self._rank))

    def _read(self, port: Port, reader: Port) -> Json:
        source, target = self._tiling(port), self._tiling(reader)
        if source == target:
            return self._held[port]
        boxing = _boxing.between(source.layout, target.layout)
        return self._box(self._held[port], boxing, source, target)

    def _give(self, binding: Json) -> Json:
        port = Port(self._choices.given[binding["value"]], 0)
        self._held[port] = binding | self._define(
            binding, self._tiling(port).local_shape(self._rank)
        )
        return self._held[port]

    def _run(self, index: int) -> None:
        choice = self._choices.all[index]
        read = [self._read(port, Port(index, i)) for i, port in enumerate(choice.reads)]
        if (node := choice.node) is None:
            self._held[Port(index, 0)] = read[0]
            return
        ports = [Port(index, i) for i in range(len(read), len(choice.values))]
        shapes = [self._tiling(port).local_shape(self._rank) for port in ports]
        likes = [self._choices.bindings[value] for value in choice.values[len(read) :]]
        results = list(map(self._define, likes, shapes))

        call, references = self._choices.calls[id(node)], map(reference, read)
        op, changes = _patterns.for_pieces(call, self._choices.rows[id(node)], shapes)
        named = {
            name: _filled(each, references) for name, each in arguments(node).items()
        } | changes
        if op is call.op:
            keywords = {name: named[name] for name in node.get("kwargs", ())}
            node = node | {"args": list(named.values())[: len(node["args"])], "kwargs": keywords}
        else:
            node = node | {
                "op": op.name(),
                "args": [named["self"], *changes.values()],
                "kwargs": {},
            }
        self._nodes.append(node | {"results": _filled(node["results"], iter(results))})
        for port, result in zip(ports, results, strict=True):
            if call.is_random():
                tiling = self._tiling(port)
                result = self._box(
                    result, _boxing.from_first_holders(tiling.layout), tiling, tiling
                )
            self._held[port] = result

    def _summed(self, terms: list[Json], ranks: buckets.Ranks) -> list[Json]:
        sizes = [math.prod(each["shape"]) for each in terms]
        joined, *others = flat = [self._reshaped(x, [n]) for x, n in zip(terms, sizes, strict=True)]
        if others:
            joined = self._define(joined, [sum(sizes)])
            args = [list(map(reference, flat))]
            self._nodes.append({"op": "aten::cat", "args": args, "results": [joined]})
        total = self._apply("fatwood_comm::all_reduce", joined, [ranks, False], joined["shape"])
        runs = itertools.pairwise([0, *itertools.accumulate(sizes)])
        return [
            self._reshaped(self._apply("aten::slice.Tensor", total, [0, a, b], [b - a]), x["shape"])
            for x, (a, b) in zip(terms, runs, strict=True)
        ]

    def _home(self, delivery: Delivery) -> Port:
        return Port(self._choices.given[delivery.weight["value"]], 0)

    def _gradients(self, deliveries: list[Delivery]) -> list[Json]:
        values, terms = {}, {}
        for each in deliveries:
            name, home = each.weight["name"], self._home(each)
            source, target = self._tiling(each.port).layout, self._tiling(home).layout
            if ranks := buckets.adders(source, target, self._rank):
                values[name] = self._held[each.port]
                terms[name] = ranks, nodes.without_data(values[name])
            else:
                values[name] = self._read(each.port, home)
        for ranks, names in buckets.fill(terms):
            sums = self._summed([values[name] for name in names], ranks)
            values.update(zip(names, sums, strict=True))
        return [{"name": name, **reference(value)} for name, value in values.items()]

    def graph(self) -> Json:
        whole = self._choices.step.json
        weights = list(map(self._give, whole["weights"]))
        stages = []
        for stage, items in zip(whole["stages"], self._choices.stages, strict=True):
            inputs, gradients, self._nodes = list(map(self._give, stage["inputs"])), [], []
            for item in items:
                if not isinstance(item, Delivery):
                    self._run(item)
                elif item.is_gradient:
                    gradients.append(item)
                else:
                    pair = self._held[self._home(item)], self._read(item.port, self._home(item))
                    args = list(map(reference, pair))
                    self._nodes.append({"op": UPDATE, "args": args, "results": [None]})
            if stage["name"] == "forward":
                outputs = [{"name": "loss", **reference(self._held[self._choices.loss])}]
            else:
                outputs = self._gradients(gradients)
            stages.append(stage | {"inputs": inputs, "nodes": self._nodes, "outputs": outputs})
        return whole | {"weights": weights, "stages": stages}


def lower(choices: Choices, picks: Picks, rank: int) -> Draft:
    return Draft(_Lowering(choices, picks, rank).graph(), choices.step.tensors)
