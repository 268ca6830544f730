"""Tells whether two runs of a model's Python computed the same, whatever else they recorded."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import Any

import sympy
import torch

from fatwood import _op_table
from fatwood._capture.weights import snapshot
from fatwood._graph import Computed, Graph, Node, Value
from fatwood._graph.aliases import Memory
from fatwood._graph.operators import CHECK_STRIDES, overload_named


class Digest:
    """Each value gets a hash of how it is computed from the inputs and the weights."""

    def __init__(self, graph: Graph, sizes: Mapping[Any, Any] | None = None) -> None:
        """With `sizes`, it is for those values of their symbols."""
        self._sizes = sizes or {}
        self._aliases = aliases = graph.aliases
        self._hashes: dict[Any, Hashable] = {}  # By value, and by symbol.
        self._writes: dict[Memory, Hashable] = {}  # The last one to each.
        for given in graph.given:
            is_constant = given.role == "constant"
            key = _contents(graph.tensors[given.name]) if is_constant else given.name
            self._hashes[given.value] = key
        inputs = [given.value for given in graph.given if given.role == "input"]
        # The memories whose numbers may be others in another call.
        self._varying = aliases.memories(inputs) | {
            aliases.memory(weight.value)
            for weight in graph.weights
            if aliases.memory(weight.value) in aliases.written
            or (weight.role != "constant" and graph.kind != "inference")
        }
        self._found: set[Any] = set()  # Symbols for numbers that are found as it runs.
        self.given_sizes = {symbol for value in inputs for symbol in _symbols(value.shape)}

    def varies(self, value: Value) -> bool:
        return self._aliases.memory(value) in self._varying

    def of(self, nodes: Iterable[Node], outputs: Sequence[Any]) -> list[Hashable]:
        """What the nodes do, and what the outputs then are. Give it the nodes in their order."""
        aliases = self._aliases
        effects: list[Hashable] = []
        self._writes = {m: last for m, last in self._writes.items() if m not in aliases.given}
        self._hashes |= dict.fromkeys(self._found, "of an earlier call")
        for node in nodes:
            if node.op == CHECK_STRIDES:
                continue
            key = hash((node.op, self._key([*node.args, *node.kwargs.values()]), *node.kwargs))
            written = aliases.memories(node.writes)
            is_number = node.numbers or "empty" in node.op
            is_plain = node.is_pure or node.is_view or is_number or (written and _is_calm(node))
            if written & aliases.given or not is_plain:
                effects.append(key := hash((key, len(effects))))
            read = aliases.memories(node.reads)
            if not is_plain or read & self._varying or any(map(self._is_found, node.expressions)):
                self._varying |= written | aliases.memories(node.defines)
            self._writes |= dict.fromkeys(written, key)
            self._define(node, key)
        return [*effects, *map(self._key, outputs)]

    def _is_found(self, size: Any) -> bool:
        return not self._found.isdisjoint(getattr(size, "free_symbols", ()))

    def _define(self, node: Node, key: int) -> None:
        for index, result in enumerate(node.defines):
            for dim, size in enumerate(result.shape):  # Such as the count that nonzero finds.
                if isinstance(size, sympy.Symbol) and size not in self.given_sizes | self._found:
                    self._hashes[size] = hash((key, index, dim))
                    self._found.add(size)
            is_same = self._changes_nothing(node, result)
            self._hashes[result] = self._key(node.args[0]) if is_same else (key, index)
        for symbol in node.numbers:
            self._hashes[symbol] = key
            self._found.add(symbol)

    def _changes_nothing(self, node: Node, result: Value) -> bool:
        if _op_table.ELEMENTS.get(node.family) not in ("kept", "picked"):
            return False
        first: Value = node.args[0]
        return first.dtype == result.dtype and self._key(first.shape) == self._key(result.shape)

    def _key(self, item: Any) -> Hashable:
        if isinstance(item, list | tuple):
            return tuple(map(self._key, item))
        if isinstance(item, Value):
            key = self._hashes.get(item, item.number)
            last = self._writes.get(self._aliases.memory(item))
            return key if last is None else hash((key, last))
        if isinstance(item, Computed):
            return self._key(item.expression)
        if isinstance(item, sympy.Basic):
            names = {x: sympy.Symbol(str(self._hashes[x])) for x in item.free_symbols & self._found}
            return str(item.xreplace({**names, **self._sizes}))
        return repr(item)


def _symbols(shape: Sequence[Any]) -> set[Any]:
    return {symbol for size in shape for symbol in getattr(size, "free_symbols", ())}


def _is_calm(node: Node) -> bool:
    """Whether an op that writes is torch's, and draws nothing."""
    is_torchs = node.op.startswith("aten::")
    return is_torchs and torch.Tag.nondeterministic_seeded not in overload_named(node.op).tags


def _contents(tensor: torch.Tensor) -> Hashable:
    data = snapshot(tensor).resolve_conj().flatten().view(torch.uint8).numpy().tobytes()
    return tensor.dtype, tuple(tensor.shape), hash(data)
