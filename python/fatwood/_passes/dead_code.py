"""Removes the nodes and stored weights that no output, effect or guard needs."""

from dataclasses import replace

from fatwood._graph import Graph, Node, Value
from fatwood._graph.expressions import symbols_in


def _finders(graph: Graph) -> dict[str, Node]:
    """By each symbol that no input gives: the node where it first stands alone."""
    given: set[str] = set()
    finders: dict[str, Node] = {}
    for stage in graph.stages:
        given.update(stage.numbers.values(), *(input.value.symbols() for input in stage.inputs))
        for node in stage.nodes:
            sizes = [size for value in node.defines for size in value.shape]
            for symbol in [*node.numbers, *sizes]:
                if isinstance(symbol, str) and symbol not in given:
                    finders.setdefault(symbol, node)
    return finders


def _symbols_used(node: Node) -> list[str]:
    used = [symbol for expression in node.expressions for symbol in symbols_in(expression)]
    return used + [symbol for value in node.defines for symbol in value.symbols()]


def _has_effects(node: Node) -> bool:
    """Other than writes. Other ranks wait for a collective, and a node with no result checks."""
    is_check = not node.results and not node.operator.written
    is_awaited = node.op.startswith("fatwood_comm::") and not node.is_pure
    return is_check or node.operator.is_random or is_awaited


def remove(graph: Graph) -> Graph:
    aliases, finders = graph.aliases, _finders(graph)
    values: set[Value] = set(graph.returned)
    memories = aliases.given | aliases.returned  # A write to one of these is seen later.
    needed: set[Node] = set()
    for node in reversed(graph.nodes):
        if (
            node in needed
            or _has_effects(node)
            or not values.isdisjoint(node.defines)
            or not memories.isdisjoint(aliases.memories(node.writes))
        ):
            needed.add(node)
            values.update(node.reads)
            memories |= aliases.memories(node.reads)
            if finders:
                needed.update(finders[name] for name in _symbols_used(node) if name in finders)
    weights = [x for x in graph.weights if x.value in values or not graph.stores(x)]
    return replace(graph.rewritten(lambda node: [node] if node in needed else []), weights=weights)
