"""Writes the ranks' optimizer program. Its updates are elementwise, so only the norm is shared.

A rank updates the part of a weight for which it has the moments, and gathers the rest.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import torch

from fatwood._graph import Given, Graph, Node, Stage, Value
from fatwood._graph.values import Operand
from fatwood.distributed._layout import ABSENT, BROADCAST
from fatwood.distributed._planning.boxes import Writer
from fatwood.distributed._planning.factors import finer
from fatwood.distributed._planning.homes import Home
from fatwood.distributed._planning.mesh import Mesh
from fatwood.distributed._planning.routes import Hop

COUNTED = "constant/counted"  # For each gradient: whether this rank's piece goes into the norm.

_ADAMW = "fatwood::adamw_step_"
_MOST_PARTS = 8  # Of an update, so that weights travel while later ones are updated.


def parameter_of(given: Given) -> str:
    """A moment is named KIND/PARAMETER."""
    return given.name.partition("/")[2] if given.role == "moment" else given.name


def moments_per_parameter(optimizer: Graph) -> int:
    roles = [weight.role for weight in optimizer.weights]
    return roles.count("moment") // roles.count("parameter")


def trained_by(optimizer: Graph) -> list[str]:
    """In the order in which it takes their gradients."""
    return [given.name for given in optimizer.stages[0].inputs]


def _on_pieces(nodes: Sequence[Node], pieces: dict[Value, Value]) -> Iterator[Node]:
    for node in nodes:
        if node.op == "aten::view_as_real":
            (parts,) = node.defines
            pieces[parts] = replace(parts, shape=(*pieces[node.args[0]].shape, 2))
        yield node.reading(pieces).defining(pieces)


def _in_parts(node: Node) -> list[Node]:
    if node.op != _ADAMW:
        return [node]
    count = len(node.args[0])
    step = -(-count // _MOST_PARTS)
    return [
        replace(node, args=[column[first : first + step] for column in node.args])
        for first in range(0, count, step)
    ]


def _shared_norm(
    norm: Stage, ranks: Sequence[int], numbers: Iterator[int]
) -> tuple[Stage, list[Given]]:
    """With the constant that it needs."""
    if not norm.nodes:
        return norm, []
    *nodes, last = norm.nodes
    (total,), (norms,) = last.defines, nodes[-1].defines

    def call(op: str, like: Value, *args: Operand) -> Value:
        nodes.append(Node(op, list(args), [replace(like, number=next(numbers))]))
        return nodes[-1].defines[0]

    counted = Given(COUNTED, replace(norms, number=next(numbers)), "constant")
    own = call("aten::mul.Tensor", norms, norms, counted.value)
    square = call("aten::dot", total, own, own)
    summed = call("fatwood_comm::all_reduce", total, square, sorted(ranks), False)
    return replace(norm, nodes=[*nodes, Node("aten::sqrt", [summed], [total])]), [counted]


def _hops_of(home: Home) -> list[Hop]:
    """From the state's layout to the weight's."""
    pairs = enumerate(zip(home.state, home.weight, strict=True))
    return [Hop(axis, state, BROADCAST) for axis, (state, weight) in pairs if state != weight][::-1]


def lower(optimizer: Graph, homes: Mapping[str, Home], mesh: Mesh, ranks: Sequence[int]) -> Graph:
    """A parameter with no home is another stage's. The norm is that of all of `ranks`."""
    numbers = optimizer.unused_numbers()
    before, after = Writer(mesh, numbers), Writer(mesh, numbers)
    pieces: dict[Value, Value] = {}
    updated: dict[Value, Value] = {}  # The views that the update takes in place of pieces.
    copies: dict[Value, Node] = {}
    for given in optimizer.given:
        home, is_weight = homes.get(parameter_of(given)), given.role == "parameter"
        if not home:
            pieces[given.value] = replace(given.value, shape=ABSENT)
            continue
        codes, whole = home.weight if is_weight else home.state, finer(home.factored)
        shape = tuple(mesh.coarse_piece(home.factored, codes))
        pieces[given.value] = part = replace(given.value, shape=shape)
        if hops := _hops_of(home):
            part = view = before.reshaped(part, mesh.piece(whole, codes), "aten::view")
            if is_weight:
                for hop in reversed(hops):
                    part = before.share(part, hop.source, hop.axis)
                if any(hop.is_strided for hop in hops):  # Updates take only dense tensors.
                    source, part = part, before.define(part, part.shape)
                    dense = {"memory_format": torch.contiguous_format}
                    copies[part] = Node("aten::clone", [source], [part], dense)
                after.boxed(part, whole, home.state, hops, view)
            updated[given.value] = part

    norm, update = optimizer.stages
    inputs = [replace(given, value=pieces[given.value]) for given in norm.inputs]
    norm = replace(norm, inputs=inputs, nodes=list(_on_pieces(norm.nodes, pieces)))
    norm, constants = _shared_norm(norm, ranks, numbers)
    nodes = list(_on_pieces(update.nodes, pieces | updated))
    if updated:
        parts, nodes = [part for node in nodes for part in _in_parts(node)], before.nodes
        for node in parts:
            nodes += [*(copies.pop(value) for value in node.reads if value in copies), node]
        nodes += after.nodes
    weights = [replace(weight, value=pieces[weight.value]) for weight in optimizer.weights]
    return replace(
        optimizer, weights=weights + constants, stages=[norm, replace(update, nodes=nodes)]
    )


def counting(graph: Graph, is_counted: Sequence[bool]) -> Graph:
    """Gives one rank's program its constant."""
    for weight in (weight for weight in graph.weights if weight.name == COUNTED):
        return replace(graph, tensors={COUNTED: torch.tensor(is_counted, dtype=weight.value.dtype)})
    return graph
