"""From a graph's nodes to calls of torch's ops."""

import functools
import operator
from collections.abc import Callable, Mapping
from typing import Any

import torch

from fatwood._graph import Computed, Node, Place, Value, flattened, mapped
from fatwood._graph.expressions import evaluate
from fatwood._graph.operators import overload_named
from fatwood._graph.values import Operand
from fatwood.distributed import _sizes
from fatwood.distributed._patterns import Call

# Python's own would ask a traced size for its value, and so fix it.
_FOR_TRACED = {
    "and": operator.and_,
    "float": torch.sym_float,
    "max": torch.sym_max,
    "min": torch.sym_min,
    "not": torch.sym_not,
    "or": operator.or_,
    "sqrt": torch.sym_sqrt,
}


def argument_for(
    operand: Operand,
    tensor: Callable[[Value], Any],
    symbols: Mapping[str, Any],
    device: Any,
) -> Any:
    """As torch takes it."""

    def converted(leaf: Operand) -> Any:
        match leaf:
            case Value():
                return tensor(leaf)
            case Computed():
                return evaluate(leaf.expression, symbols, _FOR_TRACED)
            case Place():
                return device if leaf == Place.MAIN else torch.device("cpu")
        return leaf

    return mapped(operand, converted)


def without_data(value: Value, symbols: _sizes.Symbols) -> torch.Tensor:
    return torch.empty(_sizes.shape_at(value.shape, symbols), dtype=value.dtype, device="meta")


def form_of(node: Node) -> str:
    """Equal for nodes that differ only in which tensors they take, as those of equal layers do."""

    def described(leaf: Operand) -> Any:
        return (leaf.dtype, leaf.shape) if isinstance(leaf, Value) else leaf

    operands = [node.args, list(node.kwargs.values()), node.results]
    return repr((node.op, list(node.kwargs), mapped(operands, described)))


def call_of(
    node: Node, symbols: _sizes.Symbols, stand_in: Callable[[Value], Any] | None = None
) -> Call:
    """By default its tensors are on the meta device."""
    tensor = stand_in or functools.partial(without_data, symbols=symbols)
    named = {name: argument_for(x, tensor, symbols, "meta") for name, x in node.arguments.items()}
    results = [result and tensor(result) for result in flattened(node.results)]
    return Call(overload_named(node.op), named, results)
