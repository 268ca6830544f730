"""Which values descend from which, and how messages name a node."""

from collections.abc import Collection, Iterator

from fatwood import _op_table
from fatwood._graph import Node, Value
from fatwood._graph.aliases import Aliases
from fatwood._graph.code import FUSED
from fatwood._graph.expressions import symbols_in
from fatwood._graph.operators import GUARD
from fatwood.distributed._patterns import Row


def described(node: Node) -> str:
    name = {FUSED: "An elementwise op", GUARD: "A condition"}.get(node.op, node.op)
    return f"{name} ({node.source or 'in the model'})"


def _rows_of(node: Node) -> list[Row]:
    rows = _op_table.APART.get(node.family, []) + _op_table.SHARDING.get(node.family, [])
    return list(map(Row._make, rows))


def has_rule(node: Node) -> bool:
    """Whether the op table names its op, for these arguments or for others."""
    return bool(_rows_of(node))


def symbols_read(node: Node) -> Iterator[str]:
    for expression in node.expressions:
        yield from symbols_in(expression)


def symbols_of_results(node: Node) -> Iterator[str]:
    yield from node.numbers
    for value in node.defines:
        yield from value.symbols()


class Descendants:
    """What may depend on the elements of some values. Give it each node in turn."""

    def __init__(self, aliases: Aliases, sources: Collection[Value]) -> None:
        self._aliases = aliases
        self._memories = aliases.memories(sources)
        self._symbols: set[str] = set()

    def __contains__(self, value: object) -> bool:
        return isinstance(value, Value) and self._aliases.memory(value) in self._memories

    def reach(self, node: Node) -> bool:
        """Whether it reads one of them."""
        read = [] if any(row.shape_only for row in _rows_of(node)) else node.reads
        reads_symbol = not self._symbols.isdisjoint(symbols_read(node))
        return reads_symbol or any(value in self for value in read)

    def add_value(self, value: Value) -> None:
        self._memories.add(self._aliases.memory(value))

    def add(self, node: Node) -> None:
        self._memories |= self._aliases.memories(node.makes)
        self._symbols.update(node.numbers)
