"""Finds the nodes that compute a formula.

A pattern is a name, which stands for the same operand wherever it occurs, or a `Call`, an `AnyOf`,
a list of patterns, or a constant.
"""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, TypeAlias

from fatwood._graph.graph import Graph
from fatwood._graph.nodes import Node
from fatwood._graph.values import Operand, Value

Pattern: TypeAlias = Any

_COMMUTING = ("add", "mul")


class Call:
    """A result of any overload of one of torch's ops, whose other arguments have their defaults."""

    def __init__(self, name: str, *operands: Pattern, gives: str = "") -> None:
        self.name, self.operands, self.gives = name, operands, gives


class AnyOf:
    def __init__(self, *choices: Pattern) -> None:
        self.choices = choices


@dataclass(frozen=True)
class Match:
    operands: Mapping[str, Operand] = field(default_factory=dict)
    nodes: frozenset[Node] = frozenset()

    def __getitem__(self, name: str) -> Operand:
        return self.operands[name]

    def get(self, name: str) -> Operand:
        return self.operands.get(name)


def matches(
    graph: Graph, pattern: Pattern, operand: Operand, known: Match | None = None
) -> Iterator[Match]:
    """Each way to extend `known`. No node in one reads or makes memory that ever changes."""
    known = known or Match()
    if isinstance(pattern, str):
        if known.operands.get(pattern, operand) == operand:
            yield Match({**known.operands, pattern: operand}, known.nodes)
    elif isinstance(pattern, AnyOf):
        for choice in pattern.choices:
            yield from matches(graph, choice, operand, known)
    elif isinstance(pattern, Call):
        yield from _calls(graph, pattern, operand, known)
    elif isinstance(pattern, list):
        if isinstance(operand, list) and len(operand) == len(pattern):
            if not pattern:
                yield known
                return
            for first in matches(graph, pattern[0], operand[0], known):
                yield from matches(graph, pattern[1:], operand[1:], first)
    elif pattern == operand:
        yield known


def _calls(graph: Graph, call: Call, result: Operand, known: Match) -> Iterator[Match]:
    node = graph.producer(result) if isinstance(result, Value) else None
    if node is None or node.name != call.name or not is_steady(graph, node):
        return
    count = len(call.operands)
    given, defaults = list(node.arguments.values()), list(node.operator.defaults.values())
    if given[count:] != defaults[count:]:
        return
    known, given = Match(known.operands, known.nodes | {node}), given[:count]
    for named in matches(graph, call.gives, result, known) if call.gives else [known]:
        for operands in [given, given[::-1]] if call.name in _COMMUTING else [given]:
            yield from matches(graph, list(call.operands), operands, named)


def is_steady(graph: Graph, node: Node) -> bool:
    """Whether it would give the same at any later time."""
    memories = graph.aliases.memories([*node.reads, *node.defines])
    return memories.isdisjoint(graph.aliases.changed) and not graph.touches_host(node)


def are_inner(graph: Graph, nodes: Iterable[Node], ends: Iterable[Value]) -> bool:
    """Whether those nodes alone read their results, apart from the `ends`."""
    nodes = set(nodes)
    inner = {value for node in nodes for value in node.defines}.difference(ends)
    return inner.isdisjoint(graph.returned) and all(
        nodes.issuperset(graph.readers[value]) for value in inner
    )
