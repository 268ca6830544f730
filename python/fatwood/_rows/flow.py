"""What a node reads and makes, and which values descend from which."""

from collections.abc import Collection, Iterator
from typing import Any

from fatwood import _op_table
from fatwood._passes import analysis
from fatwood._passes.analysis import Analysis, Json, arguments, operands, tagged, values_in
from fatwood._rows.sizes import symbols_in
from fatwood.distributed._patterns import Row


def described(node: Json) -> str:
    name = {"fatwood::fused": "An elementwise op", None: "A condition"}.get(node.get("op"))
    return f"{name or node['op']} ({node.get('source') or 'in the model'})"


def name_of(node: Json) -> str:
    """Such as "add", for aten::add_.Tensor too."""
    name: str = node.get("op", "")
    return name.partition(".")[0].removeprefix("aten::").removesuffix("_")


def _rows_of(node: Json) -> list[Row]:
    key = node["op"].partition(".")[0].removesuffix("_")
    return list(map(Row._make, _op_table.APART.get(key, []) + _op_table.SHARDING.get(key, [])))


def has_rule(node: Json) -> bool:
    """Whether the op table names its op, for these arguments or for others."""
    return node["op"] == "fatwood::fused" or bool(_rows_of(node))


def written_by(node: Json) -> list[int]:
    """Batch norm changes its statistics only in training."""
    found = analysis.written_by(node)
    return [] if found and "batch_norm" in node["op"] and not is_training(node) else found


def is_training(node: Json) -> bool:
    return bool(arguments(node).get("training", True))


def made_by(node: Json) -> list[int]:
    """Its results, and what it changes."""
    return values_in(node.get("results")) + written_by(node)


def sizes_read(node: Json) -> list[Any]:
    """The expressions that it reads."""
    return [node.get("guard"), *(item["size"] for item in tagged(operands(node), "size"))]


def symbols_of(bindings: Any) -> Iterator[str]:
    for binding in tagged(bindings, "symbol"):
        yield binding["symbol"]
    for binding in tagged(bindings, "shape"):
        for size in binding["shape"]:
            yield from symbols_in(size)


class Descendants:
    """What may depend on the elements of some values. Give it each node in turn."""

    def __init__(self, facts: Analysis, sources: Collection[int]) -> None:
        self._facts = facts
        self._memories = set(map(facts.memory, sources))
        self._symbols: set[str] = set()

    def __contains__(self, value: Any) -> bool:
        return self._facts.memory(value) in self._memories

    def reach(self, node: Json) -> bool:
        """Whether it reads one of them."""
        read = [] if any(row.shape_only for row in _rows_of(node)) else values_in(operands(node))
        return any(value in self for value in read) or any(
            name in self._symbols for size in sizes_read(node) for name in symbols_in(size)
        )

    def add_value(self, value: int) -> None:
        self._memories.add(self._facts.memory(value))

    def add(self, node: Json) -> None:
        self._memories.update(map(self._facts.memory, made_by(node)))
        self._symbols.update(result["symbol"] for result in tagged(node["results"], "symbol"))
