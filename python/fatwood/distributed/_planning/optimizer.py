"""Writes one rank's optimizer program. Its updates are elementwise, so only the norm is shared."""

import itertools
from collections.abc import Mapping, Sequence

import torch

from fatwood._capture.graph import reference
from fatwood._passes.analysis import Analysis, Draft, Json
from fatwood.distributed._planning.factors import Tiling


def parameter_of(weight: Json) -> str:
    """A moment is named KIND/PARAMETER."""
    name: str = weight["name"]
    return name.partition("/")[2] if weight.get("role") == "moment" else name


def moments_per_parameter(optimizer: Draft) -> int:
    roles = [each["role"] for each in optimizer.json["weights"]]
    return roles.count("moment") // roles.count("parameter")


def lower(optimizer: Draft, homes: Mapping[str, Tiling], rank: int, ranks: Sequence[int]) -> Draft:
    graph = optimizer.json
    norm, update = graph["stages"]
    numbers = itertools.count(max(Analysis(graph).bindings) + 1)

    def piece_of(binding: Json) -> Json:
        return binding | {"shape": list(homes[parameter_of(binding)].local_shape(rank))}

    weights, inputs = list(map(piece_of, graph["weights"])), list(map(piece_of, norm["inputs"]))
    shapes = {each["value"]: each["shape"] for each in weights + inputs}
    updates = [
        node | {"results": [node["results"][0] | {"shape": [*shapes[node["args"][0]["value"]], 2]}]}
        if node["op"] == "aten::view_as_real"
        else node
        for node in update["nodes"]
    ]
    nodes, tensors = norm["nodes"], {}
    if nodes:
        *nodes, last = nodes
        (norms,), (total,) = nodes[-1]["results"], last["results"]

        def call(op: str, like: Json, *args: object) -> Json:
            nodes.append(
                {"op": op, "args": list(args), "results": [like | {"value": next(numbers)}]}
            )
            return reference(nodes[-1]["results"][0])

        # Of the ranks that hold a piece, the first counts it.
        counted = [rank in homes[each["name"]].layout.first_holders() for each in inputs]
        tensors["constant/counted"] = torch.tensor(counted, dtype=getattr(torch, norms["type"]))
        weights.append(
            norms | {"name": "constant/counted", "role": "constant", "value": next(numbers)}
        )
        own = call("aten::mul.Tensor", norms, reference(norms), reference(weights[-1]))
        square = call("aten::dot", total, own, own)
        summed = call("fatwood_comm::all_reduce", total, square, sorted(ranks), False)
        nodes.append({"op": "aten::sqrt", "args": [summed], "results": [total]})
    stages = [norm | {"inputs": inputs, "nodes": nodes}, update | {"nodes": updates}]
    return Draft(graph | {"weights": weights, "stages": stages}, tensors)
