"""Makes one node of an RMS norm that a model writes out, and another of its gradients."""

from collections.abc import Iterator
from dataclasses import replace

import torch

from fatwood._graph import Graph, Node, Value
from fatwood._graph.patterns import AnyOf, Call, Match, are_inner, matches

_MEAN = Call("mean", Call("pow", "x", 2), "dims", True)
_NORMALISED = Call("mul", "x", Call("rsqrt", Call("add", _MEAN, "eps"), gives="scale"), gives="h")
_WEIGHTED = Call("mul", "weight", _NORMALISED)

# What autograd makes of those. `slope` is the gradient of `h`.
_ALONG = Call("sum", Call("mul", "slope", "x"), "summed", True)
_OF_MEAN = Call("mul", Call("mul", _ALONG, -0.5), Call("pow", "scale", 3))
_SPREAD = AnyOf(  # The order depends on torch's version.
    Call("expand", Call("div", _OF_MEAN, "width"), "sizes"),
    Call("div", Call("expand", _OF_MEAN, "sizes"), "width"),
)
_DIRECT = Call("mul", "slope", "scale")
_OF_INPUT = Call(
    "add",
    AnyOf(_DIRECT, Call("add", "others", _DIRECT)),
    Call("mul", _SPREAD, Call("mul", Call("pow", "x", 1), 2)),
    gives="total",
)
_SLOPE = Call("mul", "gradient", "weight")
_OF_WEIGHT = Call("reshape", Call("sum", Call("mul", "gradient", "h"), "rows", True), "length")


def _is_norm(found: Match, result: Value, graph: Graph) -> bool:
    x, weight, memory = found["x"], found.get("weight"), graph.aliases.memory(result)
    return (
        len(x.shape) > 1
        and isinstance(x.shape[-1], int)
        and x.shape[-1] > 1
        and x.dtype in (torch.float32, torch.float64)
        and found["dims"] in ([-1], [len(x.shape) - 1])
        and isinstance(found["eps"], float)
        and memory not in graph.strides_matter_until
        and (
            "weight" not in found.operands
            or (
                isinstance(weight, Value)
                and (weight.dtype, weight.shape) == (x.dtype, x.shape[-1:])
            )
        )
    )


def _following(value: Value, steps: int, graph: Graph) -> Iterator[Value]:
    """What is made from it in that many steps."""
    for result in (result for node in graph.readers[value] for result in node.defines):
        yield from _following(result, steps - 1, graph) if steps > 1 else [result]


def _with_gradients(forward: Match, graph: Graph) -> Iterator[Match]:
    """Those that the graph has. The last choice is to have none."""
    x, rank = forward["x"], len(forward["x"].shape)
    cubes = [node for node in graph.readers[forward["scale"]] if node.name == "pow"]
    for total in (end for cube in cubes for end in _following(cube.defines[0], 5, graph)):
        for found in matches(graph, _OF_INPUT, total, forward):
            operands = [found["slope"], found["total"], found.get("others") or x]
            if (found["summed"], found["width"]) != ([rank - 1], x.shape[-1]) or any(
                not isinstance(value, Value) or (value.dtype, value.shape) != (x.dtype, x.shape)
                for value in operands
            ):
                continue
            if not found.get("weight"):
                yield Match({**found.operands, "gradient": found["slope"]}, found.nodes)
                continue
            for weighted in matches(graph, _SLOPE, found["slope"], found):
                for end in _following(found["h"], 3, graph):
                    for both in matches(graph, _OF_WEIGHT, end, weighted):
                        if both["rows"] == list(range(rank - 1)) and end.shape == x.shape[-1:]:
                            yield Match({**both.operands, "of_weight": end}, both.nodes)
                yield weighted
    yield forward


def _replacements(
    last: Node, forward: Match, found: Match, graph: Graph, numbers: Iterator[int]
) -> dict[Node, list[Node]]:
    x, weight, scale = found["x"], found.get("weight"), found["scale"]
    new: dict[Node, list[Node]] = {node: [] for node in found.nodes}
    args, results = [x, [x.shape[-1]], weight, found["eps"]], [*last.defines, scale]
    new[last] = [replace(last, op="aten::_fused_rms_norm", args=args, kwargs={}, results=results)]
    if total := found.get("total"):
        first = min(found.nodes - forward.nodes, key=graph.nodes_at.__getitem__)
        of_input = replace(total, number=next(numbers)) if found.get("others") else total
        of_weight = found.get("of_weight")
        args = [found["gradient"], x, [x.shape[-1]], scale, weight, [True, of_weight is not None]]
        op, results = "aten::_fused_rms_norm_backward", [of_input, of_weight]
        new[first] = [replace(first, op=op, args=args, kwargs={}, results=results)]
        if of_input is not total:
            adding = graph.nodes[graph.defined_at[total]]
            new[adding] = [replace(adding, args=[found["others"], of_input])]
    return new


def join(graph: Graph) -> Graph:
    new: dict[Node, list[Node]] = {}
    numbers = graph.unused_numbers()
    for last in reversed(graph.nodes):  # So that a weight is met before its norm.
        result = last.defines[0] if last.name == "mul" and last.defines else None
        if result is None or last in new:
            continue
        choices = (
            (forward, found)
            for forward in matches(graph, AnyOf(_WEIGHTED, _NORMALISED), result)
            if _is_norm(forward, result, graph)
            for found in _with_gradients(forward, graph)
        )
        for forward, found in choices:
            ends = [result, found.get("total"), found.get("of_weight")]
            if new.keys().isdisjoint(found.nodes) and are_inner(graph, found.nodes, ends):
                new |= _replacements(last, forward, found, graph, numbers)
                break
    return graph.rewritten(lambda node: new.get(node, [node]))
