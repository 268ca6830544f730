"""Drops the copies that nothing could tell from their sources.

Autograd makes one before an activation that works in place, and fusion then takes that write away.
"""

from fatwood._graph import Graph, Node, Value


def _is_needless(node: Node, graph: Graph) -> bool:
    if node.op != "aten::clone" or node.arguments["memory_format"] is not None:
        return False
    aliases, maker = graph.aliases, graph.producer(node.reads[0])
    memories = aliases.memories([*node.reads, *node.defines])
    return (
        maker is not None
        and not maker.views  # A copy of a view may have other strides.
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
