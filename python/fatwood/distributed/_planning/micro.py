"""Writes the step of one micro-batch, with fixed sizes. batch.py says how it adds up to the whole.

It takes the micro-batch, the whole of each input that was cut, whether it is the last micro-batch,
and any totals. It returns the loss, and an estimate of each of those totals.
"""

import itertools
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from fatwood import _C
from fatwood._capture.graph import number, reference
from fatwood._internals import eager
from fatwood._passes.analysis import Analysis, Draft, Json, operands, renamed, tagged, values_in
from fatwood._rows.flow import name_of, written_by
from fatwood.distributed._layout import Shape
from fatwood.distributed._planning import batch, loss, nodes, step


@dataclass(frozen=True)
class MicroStep:
    draft: Draft
    cuts: list[int | None]  # For each of the step's inputs: the dimension, if it is cut.
    totals: list[Json]  # Inputs.
    averages_gradients: bool

    @property
    def shapes(self) -> list[Shape]:
        return [tuple(given["shape"]) for given in self.draft.json["stages"][0]["inputs"]]


def _fixed(item: Any, symbols: Mapping[str, int]) -> Any:
    """An argument or a result, with numbers for its sizes."""
    if isinstance(item, list):
        return [_fixed(part, symbols) for part in item]
    if isinstance(item, dict) and "size" in item:
        return number(nodes.evaluate(item["size"], symbols))
    if isinstance(item, dict) and "shape" in item:
        return item | {"shape": [max(int(nodes.evaluate(n, symbols)), 0) for n in item["shape"]]}
    return item


def _sized(node: Json, sizes: Mapping[str, int], numbers: Mapping[str, int]) -> Json:
    """Where the batch size is a number to compute with, it is the whole batch's."""
    schema = eager.schema_of(nodes.op_named(node["op"])).arguments
    is_range = name_of(node) == "arange"
    symbols = {x.name: numbers if nodes.is_number(x) and not is_range else sizes for x in schema}
    args = [_fixed(item, symbols[x.name]) for item, x in zip(node["args"], schema, strict=False)]
    kwargs = {name: _fixed(item, symbols[name]) for name, item in node.get("kwargs", {}).items()}
    results = _fixed(node["results"], sizes)
    if name_of(node) == "squeeze":
        args, kwargs = [args[0], results[0]["shape"]], {}  # A micro-batch of one row must stay.
        node = node | {"op": "aten::reshape"}
    return node | {"args": args, "kwargs": kwargs, "results": results}


class _Writer:
    def __init__(
        self,
        graph: Json,
        division: batch.Division,
        whole: Mapping[str, int],
        part: Mapping[str, int],
    ) -> None:
        self._division, self._whole, self._part = division, whole, part
        self._facts = Analysis(graph)
        self._numbers = itertools.count(max(self._facts.bindings) + 1)
        self._in_whole: dict[int, int] = {}  # Values that the whole batch has a version of.
        self._in_part: dict[int, int] = {}  # State, of which each micro-batch changes a copy.
        self._nodes: list[Json] = []
        self.totals: list[Json] = []
        self.estimates: list[Json] = []

        given = list(zip(graph["stages"][0]["inputs"], division.cuts, strict=True))
        self.inputs = [_fixed(x, whole if dim is None else part) for x, dim in given]
        for binding in (binding for binding, dim in given if dim is not None):
            self._in_whole[binding["value"]] = next(self._numbers)
            own = renamed(_fixed(binding, whole), self._in_whole)
            self.inputs.append(own | {"name": f"whole/{binding['name']}"})
        self.inputs.append({"name": "micro/is_last", **self._new({"type": "bool", "shape": []})})
        self._is_last = reference(self.inputs[-1])

        memory = self._facts.memory
        self._last_writes = {
            weight["value"]: time
            for time, node in enumerate(self._facts.nodes)
            for value in written_by(node)
            for weight in division.state
            if memory(value) == memory(weight["value"])
        }

    def _new(self, like: Json) -> Json:
        shape = _fixed(like, self._part)["shape"]
        return {"value": next(self._numbers), "type": like["type"], "shape": shape}

    def _add(self, op: str, *args: Any, like: Json | None = None) -> Json:
        """With no `like`, it works in place."""
        result = like and self._new(like)
        self._nodes.append({"op": op, "args": list(args), "results": [result]})
        return reference(result or args[0])

    def nodes(self, times: range, parts: int, is_backward: bool) -> list[Json]:
        self._nodes = []
        for time in times:
            node, handling = self._facts.nodes[time], self._division.handlings[time]
            if handling.on_whole:
                self._add_whole(node, handling.on_part)
            if handling.on_part:
                self._add_part(node, handling.is_void)
            is_scaled = not is_backward or self._division.averages_gradients
            for value in handling.sums * is_scaled:
                self._add("aten::mul_.Scalar", {"value": value}, parts)
            for value in handling.shares:
                self._add("aten::div_.Scalar", {"value": value}, parts)
            if self._division.needs_totals and not is_backward:
                for value in handling.sums + handling.means:
                    self._take_total(self._facts.bindings[value])
            for value in (value for value, last in self._last_writes.items() if last == time):
                weight, own = self._facts.bindings[value], {"value": self._in_part[value]}
                kept = self._add(
                    "aten::where.self", self._is_last, own, reference(weight), like=weight
                )
                self._add(step.UPDATE, reference(weight), kept)
        return self._nodes

    def _add_whole(self, node: Json, is_second: bool) -> None:
        if is_second:
            self._in_whole |= {value: next(self._numbers) for value in values_in(node["results"])}
        names = (
            self._in_part | self._in_whole
        )  # It may read the shape of what it has no version of.
        for value in values_in(operands(node)):
            if value not in names and _fixed(
                x := self._facts.bindings[value], self._whole
            ) != _fixed(x, self._part):
                names[value] = self._add_void(
                    _fixed(x, self._whole) | {"value": next(self._numbers)}
                )
        own = renamed(_sized(node, self._whole, self._whole), names)
        self._nodes.append(own | {"results": renamed(own["results"], self._in_whole)})

    def _add_void(self, binding: Json) -> int:
        options = {"dtype": {"dtype": binding["type"]}, "device": {"device": "main"}}
        node = {"op": "aten::zeros", "args": [binding["shape"]], "kwargs": options}
        self._nodes.append(node | {"results": [binding]})
        return int(binding["value"])

    def _add_part(self, node: Json, is_void: bool) -> None:
        for value in (
            set(values_in(operands(node))) & self._last_writes.keys() - self._in_part.keys()
        ):
            copy = self._add("aten::clone", {"value": value}, like=self._facts.bindings[value])
            self._in_part[value] = copy["value"]
        if is_void:
            for result in tagged(node["results"], "value"):
                self._add_void(_fixed(result, self._part))
        else:
            self._nodes.append(renamed(_sized(node, self._part, self._whole), self._in_part))

    def _take_total(self, binding: Json) -> None:
        name = f"total/{len(self.totals)}"
        self.estimates.append(
            {"name": name, **self._add("aten::clone", reference(binding), like=binding)}
        )
        self.totals.append({"name": name, **self._new(binding)})
        self._add("aten::copy_", reference(binding), reference(self.totals[-1]))


def _needed(training: Draft) -> Draft:
    """Only what the loss and the weights' gradients need."""
    forward, backward = training.json["stages"]
    trained = [output for output in backward["outputs"] if not output.get("of_input")]
    stages = [forward | {"outputs": forward["outputs"][:1]}, backward | {"outputs": trained}]
    text = Draft(loss.with_counts_apart(training.json | {"stages": stages}), {}).text()
    return Draft(json.loads(_C.prune_graph(text)), training.tensors)


def micro_step(training: Draft, shapes: Sequence[Shape], parts: int) -> MicroStep:
    """For a batch of those shapes, in that many parts."""
    whole = step.symbols_of(training.json, shapes)
    symbols = batch.batch_symbols(training.json, shapes, parts)
    part = whole | {name: whole[name] // parts for name in symbols}
    source = _needed(training)
    division = batch.Division(source, symbols)
    writer = _Writer(source.json, division, whole, part)
    forward, backward = source.json["stages"]
    count = len(forward["nodes"])
    forward = forward | {"nodes": writer.nodes(range(count), parts, False)}
    forward["inputs"] = writer.inputs + writer.totals
    forward["outputs"] = forward["outputs"] + writer.estimates
    times = range(count, len(division.handlings))
    draft = source.with_stages([forward, backward | {"nodes": writer.nodes(times, parts, True)}])
    return MicroStep(draft, division.cuts, writer.totals, division.averages_gradients)
