"""Has a pipeline's stage add each gradient to a sum that it keeps, as soon as it is made."""

import collections
from collections.abc import Collection, Mapping
from dataclasses import replace

from fatwood._graph import Computed, Given, Graph, Node, Value
from fatwood.distributed._layout import PARTIAL, Codes
from fatwood.distributed._planning.boxes import Writer
from fatwood.distributed._planning.choices import Choices
from fatwood.distributed._planning.factors import finer
from fatwood.distributed._planning.homes import Home
from fatwood.distributed._planning.mesh import Mesh
from fatwood.distributed._planning.overlap import ADD

# Symbols: 1 if this micro-batch counts and otherwise 0, and what each gradient is divided by.
COUNTS, DIVISOR = "plan/counts", "plan/divisor"


def sum_of(name: str) -> str:
    return f"plan/sum/{name}"


def gradient_of(name: str, home: Home) -> str:
    """What the optimizer takes. It is the sum itself unless it is a smaller piece."""
    is_smaller = home.sum != home.state and home.state[0] >= 0
    return f"plan/gradient/{name}" if is_smaller else sum_of(name)


def held_for(name: str, home: Home) -> dict[str, Codes]:
    """The tensors that a stage keeps for that weight's gradient."""
    return {gradient_of(name, home): home.state, sum_of(name): home.sum}


def adding(graph: Graph, homes: Mapping[str, Home], trained: Collection[str], mesh: Mesh) -> Graph:
    """Its sums and the gradients for the optimizer are further weights."""
    (forward, backward), writer = graph.stages, Writer(mesh, graph.unused_numbers())
    held: dict[str, Value] = {}
    for weight in (weight for weight in graph.weights if weight.name in trained):
        home = homes[weight.name]
        for key, codes in held_for(weight.name, home).items():
            held[key] = writer.define(weight.value, mesh.coarse_piece(home.factored, codes))

    following: dict[Node | None, list[Node]] = collections.defaultdict(list)
    own = set(backward.nodes)
    for output in (output for output in backward.outputs if not output.of_input):
        # One that replicas have added up has left out the micro-batches that do not count.
        is_counted = mesh.has_replicas and homes[output.name].sum[0] != PARTIAL
        factor = {"alpha": Computed(("/", 1 if is_counted else COUNTS, DIVISOR))}
        maker = graph.producer(output.value)
        node = Node(ADD, [held[sum_of(output.name)], output.value], [None], factor)
        following[maker if maker in own else None].append(node)
    nodes = [each for node in [None, *backward.nodes] for each in (node, *following[node]) if each]
    outputs = [output for output in backward.outputs if output.of_input]
    weights = [*graph.weights, *(Given(name, value, "buffer") for name, value in held.items())]
    stages = [forward, replace(backward, nodes=nodes, outputs=outputs)]
    return replace(graph, weights=weights, stages=stages)


def finishing(graph: Graph, homes: Mapping[str, Home], choices: Choices) -> Graph:
    """From `adding`, the program for a step's last micro-batch, after which replicas add theirs."""
    (forward, backward), writer = graph.stages, Writer(choices.mesh, graph.unused_numbers())
    held = {weight.name: weight.value for weight in graph.weights}
    for weight in (weight for weight in choices.step.weights if sum_of(weight.name) in held):
        name, home = weight.name, homes[weight.name]
        if home.sum != home.state:
            whole, hops = (
                finer(home.factored),
                choices.routes_of(weight.value, True).hops(home.sum, home.state),
            )
            shape = choices.mesh.piece(whole, home.state)
            into = writer.reshaped(held[gradient_of(name, home)], shape, "aten::view")
            writer.boxed(held[sum_of(name)], whole, home.sum, hops, into)
    if not writer.nodes:
        return graph
    return replace(
        graph, stages=[forward, replace(backward, nodes=[*backward.nodes, *writer.nodes])]
    )
