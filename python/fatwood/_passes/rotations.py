"""Writes a rotary embedding, and its gradient, as elementwise ops on views, which then fuse.

A model swaps the halves of each vector, with copies. Here each half is broadcast to both halves of
the result, and multiplied by a table that all layers share. The products and sums are the same.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from fatwood._graph import Graph, Node, Value, as_sizes
from fatwood._graph.expressions import Expression
from fatwood._graph.patterns import AnyOf, Call, Match, are_inner, matches

_KEPT = Call("mul", "x", "cos", gives="kept")
_SWAPPED = Call("cat", [Call("neg", "high"), "low"], "dim")
_FORWARD = Call("add", _KEPT, Call("mul", _SWAPPED, "sin", gives="turned"))

# The gradients of slices and of a split.
_PLACED = Call(
    "add",
    Call("slice_backward", Call("neg", "low"), "sizes", "dim", "half", "end", 1),
    Call("slice_backward", "high", "sizes", "dim", 0, "half", 1),
)
_BACKWARD = Call("add", _KEPT, AnyOf(_PLACED, Call("cat", ["high", Call("neg", "low")], "dim")))
_TURNED = Call("mul", "x", "sin", gives="turned")


def _whole_of(half: Value, index: int, graph: Graph) -> Value | None:
    """The value of which it is that half, along the last dimension."""
    node = graph.producer(half)
    if node is None or node.name not in ("slice", "split", "split_with_sizes"):
        return None
    whole, given, size = node.reads[0], node.arguments, half.shape[-1]
    if not isinstance(size, int) or whole.shape != (*half.shape[:-1], 2 * size):
        return None
    if node.name == "slice":
        is_so = given["step"] == 1 and (given["start"] or 0) == index * size
    else:
        is_so = len(node.defines) == 2 and node.defines[index] is half
    return whole if is_so else None


def _rotations(result: Value, graph: Graph) -> Iterator[tuple[Match, bool]]:
    """With whether each is a gradient."""
    for pattern in (_FORWARD, _BACKWARD):
        for found in matches(graph, pattern, result):
            whole = _whole_of(found["low"], 0, graph)
            if whole is None or whole is not _whole_of(found["high"], 1, graph):
                continue
            if found["dim"] not in (-1, len(whole.shape) - 1):
                continue
            if pattern is _FORWARD:
                yield from [(found, False)] if whole is found["x"] else []
            elif found.get("half") in (None, whole.shape[-1] // 2):
                yield from ((whole, True) for whole in matches(graph, _TURNED, whole, found))


def _suits(found: Match, result: Value, graph: Graph) -> bool:
    x, cos, sin = found["x"], found["cos"], found["sin"]
    halves = {graph.nodes[graph.defined_at[found[name]]] for name in ("low", "high")}
    return (
        all(isinstance(value, Value) for value in (x, cos, sin))
        and x.shape == result.shape
        and (cos.dtype, cos.shape) == (sin.dtype, sin.shape)
        and cos.shape[-1:] == x.shape[-1:]
        and found["kept"].dtype == found["turned"].dtype == result.dtype
        and result.dtype.is_floating_point
        and (result.strides is None or result.strides[-1] == 1)
        and graph.aliases.memory(result) not in graph.strides_matter_until
        and are_inner(graph, found.nodes | halves, [result])
    )


class _Writer:
    def __init__(self, graph: Graph) -> None:
        self._graph, self._numbers = graph, graph.unused_numbers()
        self._tables: dict[tuple[Value, Value, bool], tuple[Value, Value]] = {}
        self._nodes: list[Node] = []

    def _like(self, value: Value, *last: Expression) -> Value:
        """With those in place of its last two sizes."""
        return Value(next(self._numbers), value.dtype, (*value.shape[:-2], *last))

    def _call(self, op: str, args: list[Any], result: Any) -> Any:
        self._nodes.append(Node(f"aten::{op}", args, [result]))
        return result

    def _paired(self, value: Value) -> Value:
        shape = (*value.shape[:-1], 2, value.shape[-1] // 2)
        return Value(next(self._numbers), value.dtype, shape)

    def _halves(self, value: Value) -> Any:
        pairs = self._paired(value)
        self._call("reshape", [value, as_sizes(pairs.shape)], pairs)
        halves = [self._like(pairs, 1, pairs.shape[-1]) for _ in range(2)]
        return self._call("split_with_sizes", [pairs, [1, 1], len(value.shape) - 1], halves)

    def _factors(self, cos: Value, sin: Value, is_gradient: bool) -> tuple[Value, Value]:
        """Of the low half and of the high one."""
        key = cos, sin, is_gradient
        if key not in self._tables:
            (cos_low, cos_high), (sin_low, sin_high) = self._halves(cos), self._halves(sin)
            minus = self._call("neg", [sin_low], self._like(sin_low, *sin_low.shape[-2:]))
            up, down = (minus, sin_high) if is_gradient else (sin_high, minus)
            of_low, of_high = (
                self._call("cat", [parts, len(cos.shape) - 1], self._paired(cos))
                for parts in ([cos_low, up], [down, cos_high])
            )
            self._tables[key] = of_low, of_high
        return self._tables[key]

    def rewrite(self, node: Node) -> list[Node]:
        if node.name != "add" or not node.defines:
            return [node]
        result = node.defines[0]
        for found, is_gradient in _rotations(result, self._graph):
            if _suits(found, result, self._graph):
                self._nodes = []
                factors = self._factors(found["cos"], found["sin"], is_gradient)
                terms = [
                    self._call("mul.Tensor", list(pair), self._paired(result))
                    for pair in zip(self._halves(found["x"]), factors, strict=True)
                ]
                total = self._call("add.Tensor", terms, self._paired(result))
                self._call("reshape", [total, as_sizes(result.shape)], result)
                return [replace(new, source=node.source, module=node.module) for new in self._nodes]
        return [node]


def rewrite(graph: Graph) -> Graph:
    """It leaves the old nodes as dead code."""
    return graph.rewritten(_Writer(graph).rewrite)
