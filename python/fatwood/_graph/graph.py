"""A graph, and what follows from its nodes."""

import itertools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal

import torch

from fatwood import _op_table
from fatwood._graph.aliases import Aliases, Memory
from fatwood._graph.nodes import Node
from fatwood._graph.values import Place, Value

Role = Literal["input", "parameter", "frozen", "buffer", "constant", "moment", "state"]


@dataclass(frozen=True)
class Given:
    """An input or a weight."""

    name: str
    value: Value
    role: Role = "input"
    on_host: bool = False


@dataclass(frozen=True)
class Output:
    name: str
    value: Value
    of_input: bool = False  # It is the gradient of the input with that name, and not of a weight.


@dataclass(frozen=True)
class Stage:
    """What one call runs. It may read the values of earlier stages."""

    name: str
    inputs: Sequence[Given] = ()
    nodes: Sequence[Node] = ()
    outputs: Sequence[Output] = ()
    # The inputs that are numbers, which follow the others. By name, the symbol of each.
    numbers: Mapping[str, str] = field(default_factory=dict)

    @property
    def returned(self) -> list[Value]:
        return [output.value for output in self.outputs]

    def returning(self, others: Mapping[Value, Value]) -> "Stage":
        """With each of `others` as an output in place of its key."""
        outputs = [replace(x, value=others.get(x.value, x.value)) for x in self.outputs]
        return replace(self, outputs=outputs)


@dataclass(frozen=True, eq=False)
class Graph:
    """It is never changed, so each fact is worked out once, when it is first asked for.

    A time is a node's place, counted through all the stages.
    """

    kind: str
    weights: Sequence[Given]
    stages: Sequence[Stage]
    settings: Mapping[str, Any] = field(default_factory=dict)
    tensors: Mapping[str, torch.Tensor] = field(default_factory=dict)  # By the weights' names.
    python: Any = None  # How Python nests the inputs and outputs.

    @cached_property
    def nodes(self) -> list[Node]:
        return [node for stage in self.stages for node in stage.nodes]

    @cached_property
    def nodes_at(self) -> dict[Node, int]:
        return {node: time for time, node in enumerate(self.nodes)}

    @cached_property
    def given(self) -> list[Given]:
        return [*self.weights, *(given for stage in self.stages for given in stage.inputs)]

    @cached_property
    def returned(self) -> list[Value]:
        return [value for stage in self.stages for value in stage.returned]

    @cached_property
    def defined_at(self) -> dict[Value, int]:
        """Has every value. A given one's time is -1."""
        times = {given.value: -1 for given in self.given}
        return times | {v: time for time, node in enumerate(self.nodes) for v in node.defines}

    @cached_property
    def last_read(self) -> dict[Value, float]:
        """An output is read for ever."""
        times: dict[Value, float]
        times = {value: time for time, node in enumerate(self.nodes) for value in node.reads}
        return times | dict.fromkeys(self.returned, math.inf)

    @cached_property
    def readers(self) -> dict[Value, list[Node]]:
        """Has every value."""
        found: dict[Value, list[Node]] = {value: [] for value in self.defined_at}
        for node in self.nodes:
            for value in node.reads:
                found[value].append(node)
        return found

    @cached_property
    def aliases(self) -> Aliases:
        own = ("constant", "state")  # No caller can have their memory.
        callers = [given.value for given in self.given if given.role not in own]
        constants = [weight.value for weight in self.weights if weight.role in own]
        return Aliases(self.nodes, callers, constants, self.returned)

    @cached_property
    def strides_matter_until(self) -> dict[Memory, int]:
        """When an op last relies on a memory's strides being those of eager torch."""
        return {
            self.aliases.memory(value): time
            for time, node in enumerate(self.nodes)
            if not _takes_any_strides(node)
            for value in node.reads
        }

    @cached_property
    def on_host(self) -> set[Value]:
        """The values that stay on the CPU, whichever device the program is loaded for."""
        found = {given.value for given in self.given if given.on_host}
        for node in self.nodes:
            places = [operand for operand in node.operands if isinstance(operand, Place)]
            follows_operands = not places and node.reads and found.issuperset(node.reads)
            if follows_operands or places == [Place.HOST]:
                found.update(node.defines)
        return found

    def touches_host(self, node: Node) -> bool:
        return not self.on_host.isdisjoint([*node.reads, *node.defines])

    def producer(self, value: Value) -> Node | None:
        time = self.defined_at.get(value, -1)
        return self.nodes[time] if time >= 0 else None

    def stores(self, weight: Given) -> bool:
        """Whether the program's file has its data. State has none, and a checkpoint the rest."""
        return weight.role == "constant" or (self.kind == "inference" and weight.role != "state")

    def may_vary(self, weight: Given) -> bool:
        """Whether an adapter may replace it, or another entry point may change it."""
        has_base, has_entries = "base" in self.settings, "entry" in self.settings
        return (weight.role == "parameter" and has_base) or (
            weight.role == "buffer" and (has_base or has_entries)
        )

    def unused_numbers(self) -> Iterator[int]:
        """For new values."""
        return itertools.count(max((value.number for value in self.defined_at), default=0) + 1)

    def with_settings(self, **settings: Any) -> "Graph":
        return replace(self, settings={**self.settings, **settings})

    def rewritten(self, rewrite: Callable[[Node], Sequence[Node]]) -> "Graph":
        """With each node, in order, replaced by those that `rewrite` gives."""
        stages = [
            replace(stage, nodes=[new for node in stage.nodes for new in rewrite(node)])
            for stage in self.stages
        ]
        return replace(self, stages=stages)


_JOINING_ELEMENTS = ("aten::view_as_complex", "aten::view.dtype")


def _takes_any_strides(node: Node) -> bool:
    """Torch's ops and the collectives do. A custom op may assume what it saw in eager torch."""
    if node.op.startswith(("aten::", "fatwood_comm::")):
        return node.op not in _op_table.RESHAPES and node.op not in _JOINING_ELEMENTS
    return node.family in _op_table.ANY_STRIDES
