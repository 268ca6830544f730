"""Gives attention its keys and values as they were before a model copied them for each head."""

from dataclasses import replace

from fatwood._graph import Graph, Node, Value
from fatwood._graph.patterns import Call, Match, are_inner, is_steady, matches

_FORWARD = "_scaled_dot_product_flash_attention_for_cpu"
_BACKWARD = _FORWARD + "_backward"

_COPIES = Call("expand", Call("unsqueeze", "shared", 2), "expanded", gives="copies")
_REPEATED = Call("reshape", Call("clone", _COPIES, "format"), "sizes")
_SUMMED = Call(
    "squeeze", Call("sum", Call("reshape", "each", "split", gives="terms"), [2], True), 2
)


def _repetition(value: Value, graph: Graph) -> Match | None:
    for found in matches(graph, _REPEATED, value):
        shared, copies = found["shared"].shape, found["copies"].shape
        is_so = len(shared) == 4 and copies == (*shared[:2], copies[2], *shared[2:])
        if is_so and (value.shape[0], *value.shape[2:]) == (shared[0], *shared[2:]):
            return found
    return None


def _sum_of(gradient: Value, repetition: Match, graph: Graph) -> tuple[Value, Match] | None:
    """Over the heads that share."""
    total = gradient
    for _ in range(3):
        if len(readers := graph.readers[total]) != 1 or len(readers[0].defines) != 1:
            return None
        (total,) = readers[0].defines
    for found in matches(graph, _SUMMED, total):
        is_so = found["terms"].shape == repetition["copies"].shape
        if is_so and gradient not in graph.returned and are_inner(graph, found.nodes, [total]):
            return total, found
    return None


def _replacements(node: Node, graph: Graph) -> dict[Node, list[Node]]:
    """The old copies are left as dead code."""
    given = [node.arguments[name] for name in ("key", "value")]
    keys, values = (_repetition(value, graph) for value in given)
    if not (keys and values and is_steady(graph, node)):
        return {}
    if keys["shared"].shape != values["shared"].shape:
        return {}
    new: dict[Node, list[Node]] = {}
    names = list(node.arguments)
    args = list(node.args)
    args[names.index("key")], args[names.index("value")] = keys["shared"], values["shared"]
    results = list(node.results)
    for place, repetition in [(1, keys), (2, values)] if node.name == _BACKWARD else []:
        if (gradient := results[place]) and gradient in graph.last_read:
            if (summed := _sum_of(gradient, repetition, graph)) is None:
                return {}
            results[place] = summed[0]
            new |= {inner: [] for inner in summed[1].nodes}
        else:
            results[place] = None
    return new | {node: [replace(node, args=args, results=results)]}


def share(graph: Graph) -> Graph:
    new: dict[Node, list[Node]] = {}
    for node in graph.nodes:
        if node.name in (_FORWARD, _BACKWARD):
            new |= _replacements(node, graph)
    return graph.rewritten(lambda node: new.get(node, [node]))
