"""Makes the loss of a whole batch follow from those of its parts.

Cross-entropy is a mean over the labels that it does not ignore. Parts have different numbers of
those, or none, so a mean of their means is not the batch's.
"""

from fatwood._capture.graph import reference
from fatwood._passes.analysis import Draft, Json, arguments, operands, values_in
from fatwood.distributed._decompositions import MEAN, SUM

_COUNTING = ("aten::nll_loss_forward", "aten::nll_loss2d_forward")


def _source(step: Draft) -> Json:
    """The node that computes the loss, or nothing if the forward pass has another use for it."""
    forward = step.json["stages"][0]
    nodes, value, copy = forward["nodes"], forward["outputs"][0]["value"], None
    for node in reversed(nodes):
        if value not in values_in(node["results"]):
            continue
        if any(value in values_in(operands(each)) for each in nodes if each is not copy):
            break
        if node["op"] != "aten::clone":
            return dict(node)
        value, copy = node["args"][0]["value"], node
    return {}


def is_sum(step: Draft) -> bool:
    return bool(node := _source(step)) and arguments(node).get("reduction") == SUM


def with_count(step: Draft) -> Draft:
    """If it can, the forward pass returns a sum and what to divide it by, in place of a mean."""
    source = _source(step)
    if source.get("op") not in _COUNTING or arguments(source)["reduction"] != MEAN:
        return step
    count = reference(source["results"][1])

    def summing(node: Json) -> Json:
        if node != source and count not in node["args"]:
            return node
        return node | {"args": list((arguments(node) | {"reduction": SUM}).values())}

    forward, backward = (x | {"nodes": list(map(summing, x["nodes"]))} for x in step.json["stages"])
    forward["outputs"] = [*forward["outputs"], {"name": "count", **count}]
    return Draft(step.json | {"stages": [forward, backward]}, step.tensors)
