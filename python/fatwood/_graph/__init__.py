"""A program's graph. Capture builds one, and passes, proofs and planners read it and make others.

Only `file` knows how a graph is stored.
"""

from fatwood._graph.builder import Builder
from fatwood._graph.graph import Given, Graph, Output, Stage
from fatwood._graph.nodes import Node
from fatwood._graph.values import (
    Computed,
    Place,
    Symbol,
    Value,
    as_sizes,
    flattened,
    mapped,
    values_in,
)

__all__ = [
    "Builder",
    "Computed",
    "Given",
    "Graph",
    "Node",
    "Output",
    "Place",
    "Stage",
    "Symbol",
    "Value",
    "as_sizes",
    "flattened",
    "mapped",
    "values_in",
]
