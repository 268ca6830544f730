"""Orders a graph's nodes by what they read, which is also how a broken graph is found."""

import graphlib
from collections.abc import Collection, Iterable, Sequence

import onnx

from fatwood._build import FormatError
from fatwood.onnx._errors import label, shown
from fatwood.onnx._files import subgraphs
from fatwood.onnx._tensors import initializer_names


def given_to(graph: onnx.GraphProto) -> set[str]:
    return {*(each.name for each in graph.input), *initializer_names(graph)}


def read_by(node: onnx.NodeProto) -> list[str]:
    """Its inputs, and what its subgraphs take from outside."""
    names = [name for name in node.input if name]
    for graph in subgraphs(node):
        own = given_to(graph).union(*(each.output for each in graph.node))
        read = [name for each in graph.node for name in read_by(each)]
        names += [name for name in [*read, *(o.name for o in graph.output)] if name not in own]
    return names


def needed(nodes: Sequence[onnx.NodeProto], outputs: Iterable[str]) -> list[onnx.NodeProto]:
    """The nodes that `outputs` depend on, each after those that it reads."""
    makers: dict[str, int] = {}
    for index, node in enumerate(nodes):
        for name in filter(None, node.output):
            if name in makers:
                raise FormatError(f"Two nodes define {shown(name)}. Export the model again.")
            makers[name] = index
    before = {i: [makers[x] for x in read_by(node) if x in makers] for i, node in enumerate(nodes)}
    order: Iterable[int] = before
    if any(earlier >= index for index, each in before.items() for earlier in each):
        try:
            order = list(graphlib.TopologicalSorter(before).static_order())
        except graphlib.CycleError as error:
            cycle = ", ".join(label(nodes[index]) for index in error.args[1][1:9])
            raise FormatError(f"The graph has a cycle, through {cycle}. Export it again.") from None
    wanted, kept = {makers[name] for name in outputs if name in makers}, []
    for index in reversed(list(order)):
        if index in wanted:
            kept.append(nodes[index])
            wanted.update(before[index])
    return kept[::-1]


def check_defined(
    nodes: Sequence[onnx.NodeProto], given: Collection[str], outputs: Iterable[str]
) -> None:
    defined = set(given).union(*(node.output for node in nodes))
    readers = [(label(node), read_by(node)) for node in nodes] + [("An output", list(outputs))]
    for reader, names in readers:
        for name in set(names) - defined:
            raise FormatError(
                f"{reader} reads {shown(name)}, which nothing defines. Export the model again."
            )
