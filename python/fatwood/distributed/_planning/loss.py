"""Writes cross-entropy as a sum over the batch, divided by a weight that its labels alone give.

Micro-batches have different numbers of labels that count, or none, so their means do not add up.
"""

import itertools
from collections.abc import Iterator
from typing import Any

from fatwood._capture.graph import reference
from fatwood._passes.analysis import Analysis, Json, arguments
from fatwood.distributed._decompositions import MEAN, SUM

_COUNTING = ("aten::nll_loss_forward", "aten::nll_loss2d_forward")


def _parts(node: Json, facts: Analysis, numbers: Iterator[int]) -> list[Json]:
    given, (loss, count), made = arguments(node), node["results"], []
    labels, dtype = facts.bindings[given["target"]["value"]], facts.bindings[given["self"]["value"]]

    def add(op: str, *args: Any, result: Json, **kwargs: Any) -> Json:
        result = result if "value" in result else result | {"value": next(numbers)}
        made.append(node | {"op": op, "args": list(args), "kwargs": kwargs, "results": [result]})
        return reference(result)

    def like_labels(name: str) -> Json:
        return {"type": name, "shape": labels["shape"]}

    scalar, precision = {"type": dtype["type"], "shape": []}, {"dtype": dtype["type"]}
    weights = add(
        "aten::ne.Scalar", given["target"], given["ignore_index"], result=like_labels("bool")
    )
    if given["weight"] is not None:
        kept = add("aten::_to_copy", weights, result=like_labels("int64"), dtype={"dtype": "int64"})
        classes = add("aten::mul.Tensor", given["target"], kept, result=like_labels("int64"))
        picked = add(
            "aten::index.Tensor", given["weight"], [classes], result=like_labels(dtype["type"])
        )
        weights = add("aten::mul.Tensor", picked, weights, result=like_labels(dtype["type"]))
    total = add("aten::sum", weights, result=count or scalar, dtype=precision)
    if given["reduction"] != MEAN:
        return [*made, node | {"results": [loss, None]}]
    summed = scalar | {"value": next(numbers)}
    args = list((given | {"reduction": SUM}).values())
    made.append(node | {"args": args, "kwargs": {}, "results": [summed, None]})
    add("aten::div.Tensor", reference(summed), total, result=loss or scalar)
    return made


def with_counts_apart(graph: Json) -> Json:
    facts, (forward, backward) = Analysis(graph), graph["stages"]
    numbers = itertools.count(max(facts.bindings) + 1)
    nodes = [
        part
        for node in forward["nodes"]
        for part in (_parts(node, facts, numbers) if node.get("op") in _COUNTING else [node])
    ]
    return graph | {"stages": [forward | {"nodes": nodes}, backward]}
