"""Keeps the first of the nodes in a stage that compute the same thing."""

from dataclasses import replace

from fatwood._graph import Graph, Node, Value


def _repeated_numbers(graph: Graph) -> dict[Value, Value]:
    """For each constant of no dimensions, the first that is the same. Layers make their own."""
    first: dict[object, Value] = {}
    visible = graph.aliases.changed | graph.aliases.returned
    return {
        x.value: first.setdefault((x.value.dtype, x.on_host, repr(number.item())), x.value)
        for x in graph.weights
        if x.role == "constant"
        and not x.value.shape
        and graph.aliases.memory(x.value) not in visible
        and (number := graph.tensors[x.name]) == number
    }


def merge(graph: Graph) -> Graph:
    aliases, earlier = graph.aliases, _repeated_numbers(graph)
    stages = []
    for stage in graph.stages:
        first: dict[str, Node] = {}
        nodes = []
        for node in (original.reading(earlier) for original in stage.nodes):
            made = aliases.memories(node.defines)
            # Two outputs stay two tensors, since the caller may change one.
            if (
                node.is_pure
                and not node.numbers
                and (made | aliases.memories(node.reads)).isdisjoint(aliases.changed)
                and made.isdisjoint(aliases.returned)
            ):
                # As text, since Python takes 1, 1.0 and True to be equal, and 0.0 and -0.0.
                key = repr((node.op, node.args, node.kwargs, [v.shape for v in node.defines]))
                if first.setdefault(key, node) is not node:
                    earlier.update(zip(node.defines, first[key].defines, strict=True))
                    continue
            nodes.append(node)
        stages.append(replace(stage, nodes=nodes))
    return replace(graph, stages=stages)
