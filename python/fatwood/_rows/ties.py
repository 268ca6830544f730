"""Gives one symbol to sizes that an export left apart, as `Dim.AUTO` does for a model's mask.

The graph for equal sizes goes before the original, which still takes all other requests.
"""

from dataclasses import replace

from fatwood import _C, _rows
from fatwood._graph import Graph, file
from fatwood._graph.expressions import Expression


def _is_proven(graph: Graph) -> bool:
    return "axis" in graph.settings.get("rows", {})


def _batch_ties(graph: Graph) -> dict[str, Expression]:
    firsts = [given.value.shape[:1] for given in graph.stages[0].inputs]
    if _is_proven(graph) or not all(first and isinstance(first[0], str) for first in firsts):
        return {}
    return {first[0]: firsts[0][0] for first in firsts if first != firsts[0]}


def _length_ties(graph: Graph, mask: str) -> dict[str, Expression]:
    """A mask whose length is no other input's has that of the first input with a length."""
    shapes = {given.name: given.value.shape for given in graph.stages[0].inputs}
    names = [mask] if mask else ["attention_mask", *(x for x in shapes if x.endswith("mask"))]
    own = next((shapes.pop(name) for name in names if name in shapes), ())
    if len(own) != 2 or not isinstance(own[1], str) or any(own[1] in x for x in shapes.values()):
        return {}
    lengths = [shape[1] for shape in shapes.values() if shape[1:] and isinstance(shape[1], str)]
    return {own[1]: lengths[0]} if lengths else {}


def _tied(graph: Graph, mask: str | None) -> Graph | None:
    graph = _rows.with_proof(graph)
    ties = _batch_ties(graph)
    if mask is not None:
        ties |= _length_ties(graph, mask)
    if not ties:
        return None
    settings = {key: setting for key, setting in graph.settings.items() if key != "rows"}
    tied = _rows.with_proof(file.renamed(replace(graph, settings=settings), ties))
    return tied if _is_proven(tied) else None


def with_ties(stored: _C.StoredProgram, mask: str | None) -> _C.StoredProgram:
    """`mask` is None if nothing is padded, and is empty if the inputs' names tell which it is."""
    parts = []
    for part in (graphs := stored.graphs()):
        tied = _tied(file.graph_of(part), mask)
        parts += [file.assemble(tied), part] if tied else [part]
    return stored if len(parts) == len(graphs) else _C.join_programs(parts)
