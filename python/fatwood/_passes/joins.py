"""Joins the products that share their left factor, such as attention's queries, keys and values.

Their weights are stored side by side, so this is only for those that never change.
"""

import collections
from dataclasses import replace
from typing import Any, NamedTuple

import torch

from fatwood._graph import Graph, Node, Value
from fatwood._passes import elementwise
from fatwood._passes.weights import Weights


class _Layer(NamedTuple):
    weight: Value
    is_transposed: bool
    bias: Value | None


def _layer_of(node: Node, graph: Graph, weights: Weights) -> _Layer | None:
    if node.op not in ("aten::mm", "aten::addmm"):
        return None
    arguments, (result,) = node.arguments, node.defines
    maker, bias = graph.producer(arguments["mat2"]), None
    is_transposed = maker is not None and maker.op == "aten::t"
    weight = maker.reads[0] if maker and is_transposed else arguments["mat2"]
    if node.op == "aten::addmm":
        bias = arguments["self"]
        is_plain = arguments["beta"] == arguments["alpha"] == 1 and bias.shape == result.shape[1:]
        if not is_plain or bias not in weights.fixed:
            return None
    aliases = graph.aliases
    memory = aliases.memory(result)
    is_free = (
        aliases.memories([result, _left_of(node)]).isdisjoint(aliases.changed)
        and memory not in aliases.returned
        and memory not in graph.strides_matter_until
    )
    if is_free and weight in weights.fixed and not _has_epilogue(result, graph):
        return _Layer(weight, is_transposed, bias)
    return None


def _left_of(product: Node) -> Value:
    left: Value = product.arguments["mat1" if product.op == "aten::addmm" else "self"]
    return left


def _has_epilogue(result: Value, graph: Graph) -> bool:
    """A part of a joined product could have none."""
    return any(
        _has_epilogue(node.defines[0], graph)
        if node.op == "aten::reshape"
        else len(node.defines) == 1 and elementwise.match(node, node.defines[0]) is not None
        for node in graph.readers[result]
    )


def _users_of(weight: Value, graph: Graph) -> set[Node]:
    return {
        user
        for node in graph.readers[weight]
        for user in (_users_of(node.defines[0], graph) if node.op == "aten::t" else [node])
    }


def _joined(layers: tuple[_Layer, ...], weights: Weights) -> list[Value]:
    """The bias if there is one, and the right factor's transpose."""
    rows = [
        weights.fixed[x.weight] if x.is_transposed else weights.fixed[x.weight].T for x in layers
    ]
    biases = [weights.fixed[x.bias] for x in layers if x.bias]
    return [weights.add(torch.cat(parts), layers[0].weight) for parts in (biases, rows) if parts]


def join(graph: Graph) -> Graph:
    if graph.kind != "inference":
        return graph
    weights = Weights(graph, "joined")
    sharing: dict[object, dict[Node, _Layer]] = collections.defaultdict(dict)
    for node in graph.nodes:
        if layer := _layer_of(node, graph, weights):
            sharing[node.op, _left_of(node)][node] = layer
    calls: dict[tuple[_Layer, ...], list[list[Node]]] = collections.defaultdict(list)
    for group in sharing.values():
        calls[tuple(group.values())].append(list(group))

    replaced: dict[Node, list[Node]] = {}
    for layers, groups in calls.items():
        products = {node for group in groups for node in group}
        # A weight that has another use too would be stored twice.
        if len({x.weight for x in layers}) < max(len(layers), 2) or not all(
            _users_of(layer.weight, graph) <= products for layer in layers
        ):
            continue
        *bias, rows = _joined(layers, weights)
        for first, *others in groups:
            parts = [node.defines[0] for node in (first, *others)]
            right = weights.new_value(rows.dtype, rows.shape[::-1])
            whole = weights.new_value(parts[0].dtype, (parts[0].shape[0], rows.shape[0]))
            widths = [part.shape[1] for part in parts]
            calls_now: list[tuple[str, list[Any], Any]] = [
                ("aten::t", [rows], right),
                (first.op, [*bias, _left_of(first), right], whole),
                ("aten::split_with_sizes", [whole, widths, 1], parts),
            ]
            replaced[first] = [
                replace(first, op=op, args=args, kwargs={}, results=[result])
                for op, args, result in calls_now
            ]
            replaced |= {node: [] for node in others}
    return weights.added_to(graph.rewritten(lambda node: replaced.get(node, [node])))
