"""Writes cross-entropy as a sum over the batch, divided by a weight that its labels alone give.

Micro-batches have different numbers of labels that count, or none, so their means do not add up.
"""

from collections.abc import Iterator
from dataclasses import replace

import torch

from fatwood._graph import Graph, Node, Value
from fatwood._graph.values import Operand
from fatwood.distributed._decompositions import MEAN, SUM

_COUNTING = ("aten::nll_loss_forward", "aten::nll_loss2d_forward")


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


def with_counts_apart(graph: Graph) -> Graph:
    (forward, backward), numbers = graph.stages, graph.unused_numbers()
    nodes = [
        part
        for node in forward.nodes
        for part in (_parts(node, numbers) if node.op in _COUNTING else [node])
    ]
    return replace(graph, stages=[replace(forward, nodes=nodes), backward])
