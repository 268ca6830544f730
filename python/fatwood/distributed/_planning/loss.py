"""Writes cross-entropy as a sum over the batch, divided by a weight that its labels alone give.

Ranks and micro-batches have different numbers of labels that count, or none, so their means do not
add up.
"""

from collections.abc import Container, Iterator
from dataclasses import replace

import torch

from fatwood._graph import Graph, Node, Value
from fatwood._graph.values import Operand
from fatwood.distributed._decompositions import MEAN, SUM

_COUNTING = ("aten::nll_loss_forward", "aten::nll_loss2d_forward")
_SPREADING = ("aten::nll_loss_backward", "aten::nll_loss2d_backward")


def _parts(node: Node, numbers: Iterator[int]) -> list[Node]:
    given, (loss, count), made = node.arguments, node.results, []
    labels, precision = given["target"], given["self"].dtype

    def add(op: str, *args: Operand, result: Value, **kwargs: Operand) -> Value:
        made.append(replace(node, op=op, args=list(args), kwargs=kwargs, results=[result]))
        return result

    def like_labels(dtype: torch.dtype) -> Value:
        return Value(next(numbers), dtype, labels.shape)

    def scalar() -> Value:
        return Value(next(numbers), precision, ())

    weights = add("aten::ne.Scalar", labels, given["ignore_index"], result=like_labels(torch.bool))
    if given["weight"] is not None:
        kept = add("aten::_to_copy", weights, result=like_labels(torch.int64), dtype=torch.int64)
        classes = add("aten::mul.Tensor", labels, kept, result=like_labels(torch.int64))
        picked = add(
            "aten::index.Tensor", given["weight"], [classes], result=like_labels(precision)
        )
        weights = add("aten::mul.Tensor", picked, weights, result=like_labels(precision))
    total = add("aten::sum", weights, result=count or scalar(), dtype=precision)
    if given["reduction"] != MEAN:
        return [*made, replace(node, results=[loss, None])]
    summed, args = scalar(), list({**given, "reduction": SUM}.values())
    made.append(replace(node, args=args, kwargs={}, results=[summed, None]))
    add("aten::div.Tensor", summed, total, result=loss or scalar())
    return made


def _gradient(node: Node, numbers: Iterator[int]) -> list[Node]:
    """With no label that counts it is zero, so the divisor is then 1."""
    given = node.arguments
    if given["reduction"] != MEAN:
        return [node]
    total = given["total_weight"]
    is_zero = Value(next(numbers), torch.bool, ())
    divisor, seed = (Value(next(numbers), total.dtype, ()) for _ in range(2))
    calls = [
        ("aten::eq.Scalar", [total, 0], is_zero),
        ("aten::masked_fill.Scalar", [total, is_zero, 1], divisor),
        ("aten::div.Tensor", [given["grad_output"], divisor], seed),
        (node.op, [*{**given, "grad_output": seed, "reduction": SUM}.values()], node.defines[0]),
    ]
    return [replace(node, op=op, args=args, kwargs={}, results=[x]) for op, args, x in calls]


def with_counts_apart(graph: Graph, types: Container[torch.dtype] | None = None) -> Graph:
    """For scores of those types, by default all."""
    numbers = graph.unused_numbers()

    def rewrite(node: Node) -> list[Node]:
        write = _parts if node.op in _COUNTING else _gradient if node.op in _SPREADING else None
        is_taken = write and (types is None or node.arguments["self"].dtype in types)
        return write(node, numbers) if write and is_taken else [node]

    return graph.rewritten(rewrite)
