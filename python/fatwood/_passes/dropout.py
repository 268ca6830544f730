"""Draws each mask inside the fused kernels that read it, from one random key.

The backward pass draws it again, so no mask is kept. Every draw with one chance is replaced, each
by one key, whatever reads it. So `training/_wrapper/masks.py` can repeat the draws in eager torch.
"""

import collections
from collections.abc import Iterator, Sequence
from dataclasses import replace

import torch

from fatwood._graph import Graph, Node, Place, Value, as_sizes, masks
from fatwood._graph.values import Operand

_BLANKS = ("empty", "empty_like", "new_empty")


def _is_chance(operand: Operand) -> bool:
    """Torch reports one that is out of range."""
    return isinstance(operand, int | float) and 0 <= operand <= 1


def _in_place(node: Node, numbers: Iterator[int]) -> list[Node]:
    """Writes the other forms of a draw as aten::bernoulli_."""
    given = node.arguments
    if node.op == "aten::bernoulli.p" and given["generator"] is None:
        (mask,), source, chance, after = node.defines, given["self"], given["p"], []
    elif node.op == "aten::native_dropout" and given["train"] is not False:
        if not _is_chance(given["p"]) or not given["input"].dtype.is_floating_point:
            return [node]
        (result, mask), source, chance = node.results, given["input"], 1 - given["p"]
        mask = mask or replace(result, number=next(numbers), dtype=torch.bool)
        args = [source, mask, 1 / chance if chance else 0.0]
        after = [replace(node, op="aten::native_dropout_backward", args=args, results=[result])]
    else:
        return [node]
    options = {"dtype": mask.dtype, "device": Place.MAIN}
    return [
        replace(node, op="aten::empty_like", args=[source], kwargs=options, results=[mask]),
        replace(node, op=masks.DRAW, args=[mask, chance], kwargs={}, results=[None]),
        *after,
    ]


def _is_draw(node: Node, graph: Graph) -> bool:
    return (
        node.op == masks.DRAW
        and node.arguments["generator"] is None
        and _is_chance(node.arguments["p"])
        and not graph.touches_host(node)
    )


def _scales(node: Node, mask: Value) -> bool:
    return node.name in ("div", "mul") and node.reads == node.writes == [mask]


def _private_masks(graph: Graph) -> set[Value]:
    """Those that are made blank, drawn once, and then only scaled and read, under no other name."""
    aliases = graph.aliases
    names = collections.Counter(map(aliases.memory, graph.defined_at))
    users = collections.defaultdict(list)
    for node in graph.nodes:
        for value in node.reads:
            users[value].append(node)

    def is_private(mask: Value, draw: Node) -> bool:
        memory, blank, (first, *later) = aliases.memory(mask), graph.producer(mask), users[mask]
        return (
            bool(blank and blank.name in _BLANKS)
            and first is draw
            and names[memory] == 1
            and memory not in aliases.returned
            and memory not in graph.strides_matter_until
            and (mask.dtype.is_floating_point or mask.dtype == torch.bool)
            and all(mask not in node.writes or _scales(node, mask) for node in later)
        )

    draws = (node for node in graph.nodes if _is_draw(node, graph))
    return {node.writes[0] for node in draws if is_private(node.writes[0], node)}


class _Keying:
    def __init__(self, graph: Graph) -> None:
        self._graph, self._numbers = graph, graph.unused_numbers()
        self._private = _private_masks(graph)
        self._recipes: dict[Value, list[Node]] = {}  # A draw and its scalings, by the mask.

    def _new(self, like: Value, dtype: torch.dtype | None = None) -> Value:
        return Value(next(self._numbers), dtype or like.dtype, like.shape)

    def _key(self, draw: Node, mask: Value) -> tuple[list[Node], Value]:
        """The key is expanded, which gives a fused op the mask's shape."""
        key, spread = Value(next(self._numbers), torch.int64, ()), self._new(mask, torch.int64)
        sizes = as_sizes(mask.shape)
        options = {"generator": None, "dtype": torch.int64, "device": Place.MAIN}
        return [
            Node(masks.KEY, [masks.KEYS, []], [key], options, draw.source, draw.module),
            Node("aten::expand", [key, sizes], [spread], {}, draw.source, draw.module),
        ], spread

    def _follow(self, recipe: Sequence[Node], mask: Value) -> list[Node]:
        first, *scalings = recipe
        nodes = [first.defining({mask: self._new(mask)})]
        for scaling in scalings:
            scaling = scaling.reading({mask: nodes[-1].defines[0]})
            op = scaling.op.replace("_.", ".")
            nodes.append(replace(scaling, op=op, results=[self._new(mask)]))
        return nodes

    def rewrite(self, node: Node) -> list[Node]:
        if not self._private.isdisjoint(node.defines):
            return []
        if _is_draw(node, self._graph):
            (target,) = node.writes
            nodes, key = self._key(node, target)
            if target in self._private:
                self._recipes[target] = [masks.node_for(key, node.arguments["p"], target, node)]
                return nodes
            mask = self._new(target, torch.bool)
            copy = replace(node, op="aten::copy_", args=[target, mask], kwargs={})
            return [*nodes, masks.node_for(key, node.arguments["p"], mask, node), copy]
        if node.writes and node.writes[0] in self._recipes:
            self._recipes[node.writes[0]].append(node)
            return []
        nodes, own = [], {}
        for mask in filter(self._recipes.__contains__, dict.fromkeys(node.reads)):
            nodes += self._follow(self._recipes[mask], mask)
            own[mask] = nodes[-1].defines[0]
        return [*nodes, node.reading(own)]


def fuse(graph: Graph) -> Graph:
    if not any(node.name in ("bernoulli", "native_dropout") for node in graph.nodes):
        return graph
    whole, numbers = graph, graph.unused_numbers()
    graph = graph.rewritten(
        lambda node: [node] if whole.touches_host(node) else _in_place(node, numbers)
    )
    return graph.rewritten(_Keying(graph).rewrite)
