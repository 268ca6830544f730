"""Makes the loss of a whole batch follow from those of its parts.

Cross-entropy is a mean over the labels that it does not ignore. Parts have different numbers of
those, or none, so a mean of their means is not the batch's.
"""

import math
import re

from fatwood._capture.graph import reference
from fatwood._passes.analysis import Analysis, Draft, Json, arguments, operands, values_in
from fatwood.distributed._decompositions import MEAN, SUM

_COUNTING = ("aten::nll_loss_forward", "aten::nll_loss2d_forward")


def _only_copies(node: Json) -> bool:
    """Perhaps to another type."""
    if node["op"] == "fatwood::fused":
        return bool(re.fullmatch(r"(double: )?copy\(x0\); \w+\(v0\)", node["args"][-1]))
    return node["op"] in ("aten::clone", "aten::_to_copy")


def _source(step: Draft) -> Json:
    """The node that computes the loss, or nothing if the forward pass has another use for it."""
    forward = step.json["stages"][0]
    nodes, value, copy = forward["nodes"], forward["outputs"][0]["value"], None
    for node in reversed(nodes):
        if value not in values_in(node["results"]):
            continue
        if any(value in values_in(operands(each)) for each in nodes if each is not copy):
            break
        if not _only_copies(node):
            return dict(node)
        value, copy = values_in(node["args"])[0], node
    return {}


def is_sum(step: Draft) -> bool:
    """Or else it is a mean. A sum that something follows may be either, as in sum / count."""
    if (source := _source(step)) and arguments(source).get("reduction") == SUM:
        return True
    forward, bindings = step.json["stages"][0], Analysis(step.json).bindings
    scalars = {forward["outputs"][0]["value"]}
    for node in reversed(forward["nodes"]):
        if scalars.isdisjoint(values_in(node["results"])):
            continue
        read = values_in(operands(node))
        if node["op"].partition(".")[0] == "aten::mean" or arguments(node).get("reduction") == MEAN:
            continue
        if any(math.prod(bindings[value]["shape"]) > 1 for value in read) or (
            arguments(node).get("reduction") == SUM or node["op"].startswith("aten::sum")
        ):
            raise ValueError(
                f"The loss comes from {node['op']}, so it may be a mean over the batch or a sum. "
                "Say which, with reduction='mean' or reduction='sum'."
            )
        scalars.update(read)
    return False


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
