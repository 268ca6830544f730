"""Proves that a graph keeps the rows of a batch apart. The batcher and pipelines both ask it."""

import json

from fatwood import _C
from fatwood._graph import Graph, file


def with_proof(graph: Graph) -> Graph:
    """An inference graph, with what the batcher needs to know among its settings."""
    if "rows" in graph.settings:
        return graph
    from fatwood._rows import proof  # It imports sympy, which takes a while.

    found = proof.prove(graph)
    return graph.with_settings(rows=found) if found else graph


def proofs_of(stored: _C.StoredProgram) -> list[str]:
    """One for each graph, as JSON. A file from an older release has none, so they are made now."""
    graphs = map(file.graph_of, stored.graphs())
    return [json.dumps(with_proof(graph).settings.get("rows")) for graph in graphs]


def proven(stored: _C.StoredProgram) -> _C.StoredProgram:
    """The same program, with a proof in each graph that has a batch size."""
    graphs = list(map(file.graph_of, stored.graphs()))
    proved = list(map(with_proof, graphs))
    return stored if proved == graphs else stored.with_graphs(list(map(file.write, proved)))
