"""Folds a batch norm in eval mode into the weights of the convolution before it."""

from dataclasses import replace
from typing import Any

import torch

from fatwood._graph import Graph, Node, Value
from fatwood._passes.weights import Weights

_NORMS = ("aten::native_batch_norm", "aten::_native_batch_norm_legit_no_training")
_PER_CHANNEL = ("weight", "bias", "running_mean", "running_var")


def _convolution_before(norm: Node, graph: Graph) -> Node | None:
    """If nothing else reads its result, and the norm is an affine function of it."""
    if norm.op not in _NORMS or norm.arguments.get("training"):
        return None
    image, (result, *statistics) = norm.arguments["input"], norm.defines
    layer = graph.producer(image)
    is_alone = graph.readers[image] == [norm] and image not in graph.returned
    is_plain = image.dtype == result.dtype and image.dtype in (torch.float32, torch.float64)
    if layer and layer.op == "aten::convolution" and is_alone and is_plain:
        return None if any(value in graph.last_read for value in statistics) else layer
    return None


def _scaled(filters: torch.Tensor, scales: torch.Tensor, layer: Node) -> torch.Tensor:
    """A transposed convolution has each group's filters in its weight's second dimension."""
    groups, taps = layer.arguments["groups"], (1,) * (filters.dim() - 2)
    if layer.arguments["transposed"]:
        grouped = filters.reshape(groups, -1, *filters.shape[1:])
        return (grouped * scales.view(groups, 1, -1, *taps)).flatten(0, 1)
    return filters * scales.view(-1, 1, *taps)


def _operands(layer: Node, norm: Node) -> tuple[Any, ...]:
    given = layer.arguments["weight"], layer.arguments["bias"]
    return *given, *(norm.arguments[name] for name in _PER_CHANNEL)


def _folded(layer: Node, norm: Node, weights: Weights) -> dict[str, Value] | None:
    operands = _operands(layer, norm)
    if not all(operand is None or operand in weights.fixed for operand in operands):
        return None

    def wide(operand: Value | None, default: float) -> torch.Tensor:
        if operand is None:
            return torch.full((), default, dtype=torch.float64, device="cpu")
        return weights.fixed[operand].double()

    filters, start, gain, shift, mean, variance = map(wide, operands, (0, 0, 1, 0, 0, 1))
    scales, result = gain / (variance + norm.arguments["eps"]).sqrt(), norm.defines[0]
    if not filters.numel():
        return None
    made = [_scaled(filters, scales, layer), (start - mean) * scales + shift]
    made = [tensor.to(result.dtype) for tensor in made]
    if not all(tensor.isfinite().all() for tensor in made):
        return None
    weight, bias = (weights.add(tensor, like=operands[0]) for tensor in made)
    return {"weight": weight, "bias": bias}


def fold(graph: Graph) -> Graph:
    weights = Weights(graph, "folded")
    replaced: dict[Node, list[Node]] = {}
    known: dict[object, dict[str, Value] | None] = {}  # A pair of layers may run many times.
    for norm in graph.nodes:
        if layer := _convolution_before(norm, graph):
            settings = (
                norm.arguments["eps"],
                layer.arguments["groups"],
                layer.arguments["transposed"],
            )
            if (key := (_operands(layer, norm), settings)) not in known:
                known[key] = _folded(layer, norm, weights)
            if folded := known[key]:
                args = list({**layer.arguments, **folded}.values())
                new = replace(layer, args=args, kwargs={}, results=norm.defines[:1])
                replaced |= {layer: [new], norm: []}
    return weights.added_to(graph.rewritten(lambda node: replaced.get(node, [node])))
