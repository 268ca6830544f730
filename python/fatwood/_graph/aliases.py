"""Which values may share memory, and which memory changes."""

from collections.abc import Iterable, Sequence
from typing import NewType

from fatwood._graph.nodes import Node
from fatwood._graph.values import Value

# Stands for all the values that may share memory with one another.
Memory = NewType("Memory", int)


class Aliases:
    """Of one graph.

    Attributes:
        given: The memories of its weights and inputs.
        returned: Those of its outputs.
        written: Those that its nodes write to.
        changed: Those that may change. A caller's inputs and weights may overlap, so a write to
            one of them may change them all.
    """

    def __init__(
        self,
        nodes: Sequence[Node],
        callers: Sequence[Value],
        constants: Sequence[Value],
        outputs: Sequence[Value],
    ) -> None:
        self._parents: dict[int, int] = {}
        for node in nodes:
            if node.defines and node.views:
                root = self.memory(node.views[0])
                for value in [*node.views, *node.defines]:
                    self._parents[self.memory(value)] = root
        self._callers = self.memories(callers)
        self.given = self._callers | self.memories(constants)
        self.returned = self.memories(outputs)
        self.written = self.memories(value for node in nodes for value in node.writes)
        self.changed = self._with_overlaps(self.written)

    def memory(self, value: Value) -> Memory:
        number = value.number
        while self._parents.get(number, number) != number:
            number = self._parents[number]
        return Memory(number)

    def memories(self, values: Iterable[Value]) -> set[Memory]:
        return set(map(self.memory, values))

    def changed_by(self, node: Node) -> set[Memory]:
        return self._with_overlaps(self.memories(node.writes))

    def _with_overlaps(self, memories: set[Memory]) -> set[Memory]:
        return memories if memories.isdisjoint(self._callers) else memories | self._callers
