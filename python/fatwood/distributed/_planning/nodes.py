"""From a graph's nodes to calls of torch's ops."""

from collections.abc import Callable, Mapping
from typing import Any

import torch

from fatwood._graph import Computed, Node, Place, Value, flattened, mapped
from fatwood._graph.expressions import evaluate
from fatwood._graph.operators import overload_named
from fatwood._graph.values import Operand
from fatwood.distributed._patterns import Call


def argument_for(
    operand: Operand,
    tensor: Callable[[Value], torch.Tensor],
    symbols: Mapping[str, int],
    device: Any,
) -> Any:
    """As torch takes it."""

    def converted(leaf: Operand) -> Any:
        match leaf:
            case Value():
                return tensor(leaf)
            case Computed():
                return evaluate(leaf.expression, symbols)
            case Place():
                return device if leaf == Place.MAIN else torch.device("cpu")
        return leaf

    return mapped(operand, converted)


def without_data(value: Value) -> torch.Tensor:
    return torch.empty(value.shape, dtype=value.dtype, device="meta")


def call_of(node: Node) -> Call:
    """For a graph with fixed sizes."""
    named = {
        name: argument_for(operand, without_data, {}, "meta")
        for name, operand in node.arguments.items()
    }
    results = [result and without_data(result) for result in flattened(node.results)]
    return Call(overload_named(node.op), named, results)
