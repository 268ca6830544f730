"""Drops the copies that nothing could tell from their sources.

Autograd makes one before an activation that works in place, and fusion then takes that write away.
It makes another for the gradient of a slice that takes all of a symbolic size.
"""

from fatwood._graph import Graph, Node, Value


def _is_whole_slice(node: Node) -> bool:
    is_slice = node.name in ("slice", "slice_backward") and bool(node.defines)
    return is_slice and node.reads[0].shape == node.defines[0].shape


def _is_needless(node: Node, graph: Graph) -> bool:
    is_clone = node.op == "aten::clone" and node.arguments["memory_format"] is None
    if not (is_clone or _is_whole_slice(node)):
        return False
    aliases, maker = graph.aliases, graph.producer(node.reads[0])
    memories = aliases.memories([*node.reads, *node.defines])
    return (
        maker is not None
        and not (is_clone and maker.views)  # A copy of a view may have other strides.
        and maker.op.startswith(("aten::", "fatwood::"))
        and memories.isdisjoint(aliases.changed | aliases.returned)
        and memories.isdisjoint(graph.strides_matter_until)
    )


def drop(graph: Graph) -> Graph:
    sources: dict[Value, Value] = {}

    def kept(node: Node) -> list[Node]:
        if not _is_needless(node, graph):
            return [node.reading(sources)]
        sources[node.defines[0]] = sources.get(node.reads[0], node.reads[0])
        return []

    return graph.rewritten(kept)


def join_reshapes(graph: Graph) -> Graph:
    """Makes one reshape of a series, or none. For one token, they take a tenth of a step."""
    aliases, sources, same = graph.aliases, dict[Value, Value](), dict[Value, Value]()
    seen = aliases.changed | aliases.returned | graph.strides_matter_until.keys()

    def joined(original: Node) -> list[Node]:
        node = original.reading(same)
        if node.op != "aten::reshape" or aliases.memory(result := node.defines[0]) in seen:
            return [node]
        source = sources[result] = sources.get(node.reads[0], node.reads[0])
        if source.shape == result.shape:
            same[result] = source
            return []
        return [node.reading({node.reads[0]: source})]

    return graph.rewritten(joined)
