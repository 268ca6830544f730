"""Writes one rank's optimizer program. Its updates are elementwise, so only the norm is shared."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import torch

from fatwood._graph import Given, Graph, Node, Value
from fatwood._graph.values import Operand
from fatwood.distributed._planning.factors import Tiling


def parameter_of(given: Given) -> str:
    """A moment is named KIND/PARAMETER."""
    return given.name.partition("/")[2] if given.role == "moment" else given.name


def moments_per_parameter(optimizer: Graph) -> int:
    roles = [weight.role for weight in optimizer.weights]
    return roles.count("moment") // roles.count("parameter")


def lower(optimizer: Graph, homes: Mapping[str, Tiling], rank: int, ranks: Sequence[int]) -> Graph:
    numbers = optimizer.unused_numbers()
    pieces = {
        given.value: replace(given.value, shape=tuple(homes[parameter_of(given)].local_shape(rank)))
        for given in optimizer.given
    }

    def on_pieces(node: Node) -> list[Node]:
        if node.op == "aten::view_as_real":
            (parts,) = node.defines
            pieces[parts] = replace(parts, shape=(*pieces[node.args[0]].shape, 2))
        return [node.reading(pieces).defining(pieces)]

    norm, update = optimizer.rewritten(on_pieces).stages
    weights = [replace(weight, value=pieces[weight.value]) for weight in optimizer.weights]
    inputs = [replace(given, value=pieces[given.value]) for given in norm.inputs]
    nodes, tensors = list(norm.nodes), {}
    if nodes:
        (total,) = nodes.pop().defines
        (norms,) = nodes[-1].defines

        def call(op: str, like: Value, *args: Operand) -> Value:
            nodes.append(Node(op, list(args), [replace(like, number=next(numbers))]))
            return nodes[-1].defines[0]

        # Of the ranks that hold a piece, the first counts it.
        is_first = [rank in homes[given.name].layout.first_holders() for given in inputs]
        counted = Given("constant/counted", replace(norms, number=next(numbers)), "constant")
        tensors[counted.name] = torch.tensor(is_first, dtype=norms.dtype)
        weights.append(counted)
        own = call("aten::mul.Tensor", norms, norms, counted.value)
        square = call("aten::dot", total, own, own)
        summed = call("fatwood_comm::all_reduce", total, square, sorted(ranks), False)
        nodes.append(Node("aten::sqrt", [summed], [total]))
    stages = [replace(norm, inputs=inputs, nodes=nodes), update]
    return replace(optimizer, weights=weights, stages=stages, tensors=tensors)
