"""Turns each `contiguous` that is known to copy into a clone.

As a possible view, it has no place in the arena, and keeps its source alive for as long as itself.
"""

from dataclasses import replace

import torch

from fatwood._graph import Graph, Node
from fatwood._passes.memory.sizes import Sizes


def is_hidden_copy(node: Node, sizes: Sizes) -> bool:
    return (
        node.op == "aten::contiguous"
        and len(node.operands) == 1
        and bool(node.defines)
        and sizes.is_strided(node.reads[0])
    )


def make_explicit(graph: Graph, sizes: Sizes) -> Graph:
    aliases = graph.aliases
    last_written = {
        memory: time for time, node in enumerate(graph.nodes) for memory in aliases.changed_by(node)
    }

    def rewrite(node: Node) -> list[Node]:
        if is_hidden_copy(node, sizes):
            copy = node.defines[0]
            if last_written.get(aliases.memory(copy), -1) < graph.defined_at[copy]:
                options = {"memory_format": torch.contiguous_format}
                return [replace(node, op="aten::clone", kwargs=options)]
        return [node]

    return graph.rewritten(rewrite)
