"""A graph between passes, and what the passes need to know about it."""

import functools
import json
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from fatwood import _C
from fatwood._internals import eager

Json = dict[str, Any]

_ANY_STRIDES = (
    "aten::",
    "fatwood::ctc_loss",
    "fatwood::fused",
    "fatwood::onnx_recurrent",
    "fatwood::packing",
    "fatwood::recurrent",
    "fatwood::unpacking",
    "fatwood_comm::",
)


@dataclass(frozen=True)
class Draft:
    json: Json
    tensors: Mapping[str, torch.Tensor]  # By the weights' names.

    def text(self) -> str:
        return json.dumps(self.json, allow_nan=False, separators=(",", ":"))

    def with_stages(self, stages: Sequence[Json]) -> "Draft":
        return Draft({**self.json, "stages": list(stages)}, self.tensors)


@dataclass(frozen=True)
class _Op:
    defaults: dict[str, Any]  # Has every argument, in order.
    written: list[str]
    viewed: list[str]
    is_random: bool


@functools.lru_cache(maxsize=1024)
def _op(name: str) -> _Op:
    written, viewed, is_random = _C.op_facts(name)
    arguments = eager.schema_named(*name.partition(".")[::2]).arguments
    names = [each.name for each in arguments]
    defaults = {each.name: each.default_value for each in arguments}
    return _Op(defaults, [names[i] for i in written], [names[i] for i in viewed], is_random)


def tagged(item: Any, tag: str) -> Iterator[Json]:
    """The objects with that key, in lists to any depth."""
    if isinstance(item, list):
        for each in item:
            yield from tagged(each, tag)
    elif isinstance(item, dict) and tag in item:
        yield item


def values_in(item: Any) -> list[int]:
    return [each["value"] for each in tagged(item, "value")]


def operands(node: Json) -> list[Any]:
    return [*node.get("args", ()), *node.get("kwargs", {}).values()]


def arguments(node: Json) -> dict[str, Any]:
    """By name, with the defaults."""
    defaults = _op(node["op"]).defaults
    return {**defaults, **dict(zip(defaults, node["args"], strict=False)), **node.get("kwargs", {})}


def _values_of(node: Json, names: list[str]) -> list[int]:
    return values_in([arguments(node)[name] for name in names]) if names else []


def written_by(node: Json) -> list[int]:
    return _values_of(node, _op(node["op"]).written) if "op" in node else []


def is_view(node: Json) -> bool:
    return "op" in node and bool(_op(node["op"]).viewed) and not _op(node["op"]).written


def is_pure(node: Json) -> bool:
    """Whether its results follow from its arguments alone, and it does nothing else."""
    name = node.get("op", "")
    is_plain = name.startswith("aten::") and "empty" not in name and values_in(node["results"])
    return bool(is_plain) and not (_op(name).is_random or _op(name).written)


def renamed(item: Any, names: Mapping[int, int]) -> Any:
    """An operand, a node or an output that reads other values."""
    if isinstance(item, list):
        return [renamed(each, names) for each in item]
    if not isinstance(item, dict) or not names:
        return item
    if "op" in item:
        keywords = {key: renamed(each, names) for key, each in item.get("kwargs", {}).items()}
        return (
            item
            | {"args": renamed(item["args"], names)}
            | ({"kwargs": keywords} if keywords else {})
        )
    return item | {"value": names[item["value"]]} if item.get("value") in names else item


class Analysis:
    """A time is a node's place, counted through all the stages."""

    def __init__(self, graph: Json) -> None:
        stages = graph["stages"]
        given = [*graph["weights"], *(each for stage in stages for each in stage["inputs"])]
        self.nodes: list[Json] = [node for stage in stages for node in stage["nodes"]]
        self.bindings = {each["value"]: each for each in tagged(given, "value")}
        self.on_host = {value for value, each in self.bindings.items() if each.get("host")}
        self.defined_at: dict[int, int] = dict.fromkeys(self.bindings, -1)
        self.last_read: dict[int, float] = {}
        self._parents: dict[int, int] = {}
        for time, node in enumerate(self.nodes):
            if "op" in node:
                self._note(time, node)
        outputs = values_in([stage["outputs"] for stage in stages])
        self.last_read.update(dict.fromkeys(outputs, math.inf))

        # Sets of memories.
        self.given = {self.memory(value) for value in values_in(given)}
        self.returned = {self.memory(value) for value in outputs}
        self.written = {self.memory(v) for node in self.nodes for v in written_by(node)}
        self._callers = self.memories([item for item in given if item.get("role") != "constant"])
        self.changed: set[int] = set().union(*map(self.changed_by, self.nodes))
        # When an op last relies on a memory's strides being those of eager torch.
        self.strides_matter_until = {
            self.memory(value): time
            for time, node in enumerate(self.nodes)
            if "op" in node
            and (not node["op"].startswith(_ANY_STRIDES) or node["op"] == "aten::view")
            for value in values_in(operands(node))
        }

    def _note(self, time: int, node: Json) -> None:
        read, results = values_in(operands(node)), values_in(node["results"])
        self.bindings.update({each["value"]: each for each in tagged(node["results"], "value")})
        self.defined_at.update(dict.fromkeys(results, time))
        self.last_read.update(dict.fromkeys(read, time))
        devices = [each["device"] for each in tagged(operands(node), "device")]
        if devices == ["host"] or (not devices and read and self.on_host.issuperset(read)):
            self.on_host.update(results)
        if bases := _values_of(node, _op(node["op"]).viewed) if results else []:
            for value in [*bases, *results]:
                self._parents[self.memory(value)] = self.memory(bases[0])

    def memory(self, value: int) -> int:
        """The same for all values that may share memory."""
        while self._parents.get(value, value) != value:
            value = self._parents[value]
        return value

    def memories(self, item: Any) -> set[int]:
        return set(map(self.memory, values_in(item)))

    def changed_by(self, node: Json) -> set[int]:
        """The memories that it may change. A caller's inputs and weights may overlap."""
        memories = set(map(self.memory, written_by(node)))
        return memories if memories.isdisjoint(self._callers) else memories | self._callers

    def touches_host(self, node: Json) -> bool:
        return not self.on_host.isdisjoint(values_in([operands(node), node["results"]]))
