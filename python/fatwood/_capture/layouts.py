"""Refuses a model whose results depend on its weights' layouts, which a program does not keep.

A convolution passes its weight's layout on to its result. That decides whether `flatten` or
`contiguous` copies, and so whether a write to the one tensor shows in the other.
"""

from collections.abc import Iterable

from fatwood._capture.errors import CaptureError
from fatwood._graph import Graph, Node, Value

_MAY_COPY = ("aten::view", "aten::reshape", "aten::contiguous")


def _shows_a_write(reshape: Node, graph: Graph) -> bool:
    """Whether one side of it is written to, and the other is read afterwards."""
    aliases, start = graph.aliases, graph.defined_at[reshape.defines[0]]
    memory = aliases.memory(reshape.defines[0])
    if memory not in aliases.written:
        return False
    views = set(reshape.defines)
    for node in graph.nodes[start:]:
        views.update(node.defines if views.intersection(node.views) else ())
    sharing = [value for value in graph.last_read if aliases.memory(value) == memory]
    return any(
        (value in views) != (target in views) and graph.last_read[value] > time
        for time, node in enumerate(graph.nodes[start:], start)
        for target in node.writes
        if aliases.memory(target) == memory
        for value in sharing
    )


def check(graph: Graph, strided: Iterable[str]) -> None:
    """`strided` names the weights that are not contiguous."""
    names = set(strided)
    heirs: dict[Value, str] = {x.value: x.name for x in graph.weights if x.name in names}
    for node in graph.nodes if heirs else ():
        name = next((heirs[value] for value in node.reads if value in heirs), None)
        if name and node.op in _MAY_COPY and node.defines and _shows_a_write(node, graph):
            raise CaptureError(
                f"Cannot capture the model. `{name}` is not contiguous, and a program's weights "
                f"are. That may decide whether the reshape at {node.source} copies, and the model "
                "writes to it or to its source. Make the weights contiguous, or clone before the "
                "write."
            )
        if name:
            heirs.update((value, name) for value in node.defines if len(value.shape) > 1)
