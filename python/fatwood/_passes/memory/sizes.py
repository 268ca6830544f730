"""The sizes of a graph's values, for inputs of some shapes."""

import math
from collections.abc import Mapping, Sequence

from fatwood._graph import Graph, Node, Value
from fatwood._graph.expressions import Expression, evaluate


class Sizes:
    """A value whose shape depends on a tensor's elements counts as empty."""

    def __init__(self, graph: Graph, input_shapes: Sequence[Sequence[int]]) -> None:
        self.symbols: dict[str, int] = {}
        for given, shape in zip(graph.stages[0].inputs, input_shapes, strict=False):
            for size, example in zip(given.value.shape, shape, strict=True):
                if isinstance(size, str):
                    self.symbols.setdefault(size, example)
        self._known: dict[tuple[Expression, ...], list[int] | None] = {}

    @classmethod
    def at(cls, graph: Graph, symbols: Mapping[str, int]) -> "Sizes":
        sizes = cls(graph, ())
        sizes.symbols.update(symbols)
        return sizes

    def _evaluated(self, expressions: tuple[Expression, ...]) -> list[int] | None:
        if expressions not in self._known:
            try:
                self._known[expressions] = [int(evaluate(x, self.symbols)) for x in expressions]
            except (KeyError, ZeroDivisionError):
                self._known[expressions] = None
        return self._known[expressions]

    def knows(self, node: Node) -> bool:
        return all(self._evaluated(value.shape) is not None for value in node.defines)

    def shape_of(self, value: Value) -> list[int]:
        shape = self._evaluated(value.shape)
        return [0] * len(value.shape) if shape is None else shape

    def count_of(self, value: Value) -> int:
        return math.prod(self.shape_of(value))

    def bytes_of(self, value: Value) -> int:
        return self.count_of(value) * value.dtype.itemsize

    def is_strided(self, value: Value) -> bool:
        """Whether its trace shows that it is not row-major."""
        strides, shape = self._evaluated(value.strides or ()), self.shape_of(value)
        return 0 not in shape and any(
            shape[axis] > 1 and stride != math.prod(shape[axis + 1 :])
            for axis, stride in enumerate(strides or ())
        )
