"""Collects a graph's parts in the order that they run."""

import itertools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch

from fatwood._graph.expressions import Expression
from fatwood._graph.graph import Given, Graph, Output, Role, Stage
from fatwood._graph.nodes import Node
from fatwood._graph.values import Operand, Result, Value


@dataclass
class OpenStage:
    name: str
    inputs: list[Given] = field(default_factory=list)
    nodes: list[Node] = field(default_factory=list)
    outputs: list[Output] = field(default_factory=list)
    numbers: dict[str, str] = field(default_factory=dict)


class Builder:
    def __init__(self, kind: str) -> None:
        self.kind = kind
        self.weights: list[Given] = []
        self.stages: list[OpenStage] = []
        self.settings: dict[str, Any] = {}
        self.tensors: dict[str, torch.Tensor] = {}
        self.python: Any = None
        self._numbers = itertools.count()

    @property
    def stage(self) -> OpenStage:
        return self.stages[-1]

    def begin_stage(self, name: str) -> None:
        self.stages.append(OpenStage(name))

    def value(
        self,
        dtype: torch.dtype,
        shape: Iterable[Expression],
        strides: tuple[Expression, ...] | None = None,
    ) -> Value:
        return Value(next(self._numbers), dtype, tuple(shape), strides)

    def add_given(self, given: Given) -> Value:
        (self.stage.inputs if given.role == "input" else self.weights).append(given)
        return given.value

    def add_weight(self, name: str, role: Role, like: torch.Tensor) -> Value:
        self.tensors[name] = like
        return self.add_given(Given(name, self.value(like.dtype, like.shape), role))

    def add_node(
        self, op: str, *args: Operand, results: Sequence[Result] = (), **kwargs: Operand
    ) -> None:
        self.stage.nodes.append(Node(op, list(args), list(results), kwargs))

    def add_output(self, name: str, value: Value, of_input: bool = False) -> None:
        self.stage.outputs.append(Output(name, value, of_input))

    def build(self) -> Graph:
        """The graph so far."""
        stages = [
            Stage(stage.name, [*stage.inputs], [*stage.nodes], [*stage.outputs], {**stage.numbers})
            for stage in self.stages
        ]
        settings, tensors = {**self.settings}, {**self.tensors}
        return Graph(self.kind, [*self.weights], stages, settings, tensors, self.python)
