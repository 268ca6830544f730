"""Computes, once, what depends on constants alone."""

import math
from dataclasses import replace

import torch

from fatwood import _C
from fatwood._graph import Given, Graph, Node, Output, Stage, Value, file

# A larger result is cheaper to compute again than to store.
MAX_ELEMENTS = 1 << 18


def _can_be_stored(value: Value) -> bool:
    return (
        all(isinstance(size, int) for size in value.shape)
        and math.prod(value.shape) <= MAX_ELEMENTS
        and value.dtype not in (torch.complex32, torch.complex128)
    )


def _is_foldable(node: Node, known: set[Value], graph: Graph) -> bool:
    if not node.is_pure or not known.issuperset(node.reads):
        return False
    aliases = graph.aliases
    memories = aliases.memories(node.defines)
    return (
        not (node.expressions or node.numbers or graph.touches_host(node))
        and all(map(_can_be_stored, node.defines))
        and (memories | aliases.memories(node.reads)).isdisjoint(aliases.changed)
        and memories.isdisjoint(aliases.returned)
        and memories.isdisjoint(graph.strides_matter_until)
    )


def fold(graph: Graph) -> Graph:
    constants = [weight for weight in graph.weights if weight.role == "constant"]
    known = {constant.value for constant in constants}
    folded = []
    for node in graph.nodes:
        if _is_foldable(node, known, graph):
            folded.append(node)
            known.update(node.defines)
    if not folded:
        return graph

    gone = set(folded)
    rest = graph.rewritten(lambda node: [] if node in gone else [node])
    suffix = ".folded"  # A graph that was folded before may have numbered its values anew.
    while any(weight.name.endswith(suffix) for weight in graph.weights):
        suffix += ".again"
    weights = [
        Given(f"constant/{value.number}{suffix}", value, "constant")
        for node in folded
        for value in node.defines
        if value in rest.last_read
    ]
    stage = Stage("forward", [], folded, [Output(weight.name, weight.value) for weight in weights])
    part = Graph("inference", constants, [stage], tensors=graph.tensors)
    results = _C.Session(file.assemble(part), "cpu", False).run([])
    tensors = {weight.name: result for weight, result in zip(weights, results, strict=True)}
    return replace(rest, weights=[*graph.weights, *weights], tensors={**graph.tensors, **tensors})
