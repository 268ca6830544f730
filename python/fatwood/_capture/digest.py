"""Tells whether two runs of a model's Python computed the same, whatever else they recorded."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import Any

import sympy
import torch

from fatwood._capture.graph import Graph, Json, snapshot
from fatwood._passes.analysis import Analysis, is_pure, is_view, operands, tagged, written_by

# They change no number, unless they change the shape.
_SAME_NUMBERS = {
    f"aten::{x}"
    for x in ("clone", "contiguous", "expand", "repeat", "reshape", "slice.Tensor", "view")
}


class Digest:
    """Each value gets a hash of how it is computed from the inputs and the weights."""

    def __init__(self, graph: Graph, sizes: Mapping[Any, Any] | None = None) -> None:
        """With `sizes`, it is for those values of their symbols."""
        self._sizes = sizes or {}
        self._facts = facts = Analysis(graph.json)
        self._hashes: dict[Any, Hashable] = {}  # By value, and by symbol.
        self._writes: dict[int, Hashable] = {}  # The last one to each memory.
        inputs = [given for stage in graph.json["stages"] for given in stage["inputs"]]
        for given in [*graph.json["weights"], *inputs]:
            is_constant = given.get("role") == "constant"
            key = _contents(graph.tensors[given["name"]]) if is_constant else given["name"]
            self._hashes[given["value"]] = key
        # The memories whose numbers may be others in another call.
        self._varying = facts.memories(inputs) | {
            facts.memory(weight["value"])
            for weight in graph.json["weights"]
            if facts.memory(weight["value"]) in facts.written
            or (weight["role"] != "constant" and graph.json["kind"] != "inference")
        }
        self._found: set[Any] = set()  # Symbols for numbers that are found as it runs.
        self.given_sizes = {
            x for given in tagged(inputs, "value") for x in _symbols(given["shape"])
        }

    def varies(self, binding: Json) -> bool:
        return self._facts.memory(binding["value"]) in self._varying

    def of(self, nodes: Iterable[Json], outputs: Sequence[Json]) -> list[Hashable]:
        """What the nodes do, and what the outputs then are. Give it the nodes in their order."""
        facts = self._facts
        effects: list[Hashable] = []
        self._writes = {m: last for m, last in self._writes.items() if m not in facts.given}
        self._hashes |= dict.fromkeys(self._found, "of an earlier call")
        for node in nodes:
            if node.get("op", "fatwood::check_strides") == "fatwood::check_strides":
                continue
            key = hash((node["op"], self._key(operands(node)), *node.get("kwargs", ())))
            written = {facts.memory(value) for value in written_by(node)}
            is_number = any(tagged(node["results"], "symbol")) or "empty" in node["op"]
            is_plain = is_pure(node) or is_view(node) or is_number or (written and _is_calm(node))
            if written & facts.given or not is_plain:
                effects.append(key := hash((key, len(effects))))
            read = facts.memories(operands(node))
            sizes = [x["size"] for x in tagged(operands(node), "size")]
            if not is_plain or read & self._varying or any(map(self._is_found, sizes)):
                self._varying |= written | facts.memories(node["results"])
            self._writes |= dict.fromkeys(written, key)
            self._define(node, key)
        return [*effects, *map(self._key, outputs)]

    def _is_found(self, size: Any) -> bool:
        return not self._found.isdisjoint(getattr(size, "free_symbols", ()))

    def _define(self, node: Json, key: int) -> None:
        for index, result in enumerate(tagged(node["results"], "value")):
            for dim, size in enumerate(result["shape"]):  # Such as the count that nonzero finds.
                if isinstance(size, sympy.Symbol) and size not in self.given_sizes | self._found:
                    self._hashes[size] = hash((key, index, dim))
                    self._found.add(size)
            first = node["op"] in _SAME_NUMBERS and self._facts.bindings.get(
                node["args"][0]["value"]
            )
            is_same = first and self._key(first["shape"]) == self._key(result["shape"])
            self._hashes[result["value"]] = self._key(node["args"][0]) if is_same else (key, index)
        for result in tagged(node["results"], "symbol"):
            self._hashes[result["symbol"]] = key
            self._found.add(result["symbol"])

    def _key(self, item: Any) -> Hashable:
        if isinstance(item, list):
            return tuple(map(self._key, item))
        if isinstance(item, dict) and "value" in item:
            key = self._hashes.get(item["value"], item["value"])
            last = self._writes.get(self._facts.memory(item["value"]))
            return key if last is None else hash((key, last))
        if isinstance(item, dict) and "size" in item:
            return self._key(item["size"])
        if isinstance(item, dict):
            return tuple((name, self._key(part)) for name, part in item.items())
        if isinstance(item, sympy.Basic):
            names = {x: sympy.Symbol(str(self._hashes[x])) for x in item.free_symbols & self._found}
            return str(item.xreplace({**names, **self._sizes}))
        return repr(item)


def _symbols(shape: Sequence[Any]) -> set[Any]:
    return {symbol for size in shape for symbol in getattr(size, "free_symbols", ())}


def _is_calm(node: Json) -> bool:
    """Whether an op that writes is torch's, and draws nothing."""
    name, _, overload = node["op"].removeprefix("aten::").partition(".")
    op = getattr(getattr(torch.ops.aten, name, None), overload or "default", None)
    return op is not None and torch.Tag.nondeterministic_seeded not in op.tags


def _contents(tensor: torch.Tensor) -> Hashable:
    data = snapshot(tensor).resolve_conj().flatten().view(torch.uint8).numpy().tobytes()
    return tensor.dtype, tuple(tensor.shape), hash(data)
