"""Moves each fused op up to the product or convolution that makes its last input.

The executor runs a fused op as the epilogue of the kernel that comes right before it. In a backward
pass, the gradients of the weights would otherwise lie between the two.
"""

from fatwood._graph import Graph, Node
from fatwood._graph.code import FUSED

_PRODUCERS = (
    *("aten::mm", "aten::addmm", "aten::convolution", "aten::convolution_backward"),
    *("fatwood::quantized_mm", "fatwood::quantized_transposed_mm", "fatwood::integer_mm"),
    *("fatwood::quantized_convolution", "fatwood::integer_convolution"),
)


def _is_barrier(node: Node) -> bool:
    """A guard may protect what follows, and the rest change what later nodes see."""
    return node.is_guard or bool(node.numbers) or not (node.is_pure or node.op == FUSED)


def _chain_of(fused: Node, graph: Graph) -> list[Node]:
    """From the producer through its reshapes to the fused op, or nothing."""

    def chain_to(node: Node | None) -> list[Node]:
        if (
            node
            and node.op == "aten::reshape"
            and (before := chain_to(graph.producer(node.reads[0])))
        ):
            return [*before, node]
        return [node] if node and node.op in _PRODUCERS else []

    chains = [chain for value in fused.reads if (chain := chain_to(graph.producer(value)))]
    if not chains:
        return []
    chain = max(chains, key=lambda nodes: graph.defined_at[nodes[0].defines[0]])
    start, made = graph.defined_at[chain[0].defines[0]], {x for n in chain for x in n.defines}
    is_ready = all(value in made or graph.defined_at[value] < start for value in fused.reads)
    return [*chain, fused] if is_ready else []


def hoist(graph: Graph) -> Graph:
    given = {name for x in graph.given for name in x.value.symbols()}
    followers: dict[Node, list[Node]] = {}
    moved: set[Node] = set()
    for stage in graph.stages:
        since_barrier: set[Node] = set()
        for node in stage.nodes:
            if _is_barrier(node):
                since_barrier.clear()
                continue
            since_barrier.add(node)
            producer, *rest = (node.op == FUSED and _chain_of(node, graph)) or [node]
            symbols = {name for x in rest for value in x.defines for name in value.symbols()}
            if (
                rest
                and producer in since_barrier
                and producer not in followers
                and symbols <= given
            ):
                followers[producer] = rest
                moved.update(rest)
    return graph.rewritten(lambda node: [] if node in moved else [node, *followers.get(node, ())])
