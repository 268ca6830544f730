"""The weights whose values a pass may rely on, and new ones that it makes from them."""

from dataclasses import replace

import torch

from fatwood._graph import Given, Graph, Value
from fatwood._graph.expressions import Expression


class Weights:
    """Of one graph.

    Attributes:
        fixed: The data of those that the program holds, and that no call changes.
    """

    def __init__(self, graph: Graph, suffix: str) -> None:
        aliases = graph.aliases
        # Another library's op may write to what it is given, without saying so.
        changed = aliases.memories(
            value
            for node in graph.nodes
            for value in (
                node.changes if node.op.startswith(("aten::", "fatwood::")) else node.reads
            )
        )
        self.fixed = {
            weight.value: graph.tensors[weight.name]
            for weight in graph.weights
            if graph.stores(weight)
            and not graph.may_vary(weight)
            and weight.name in graph.tensors
            and aliases.memory(weight.value) not in changed
        }
        self._names = {weight.value: weight.name for weight in graph.weights}
        self._numbers, self._suffix = graph.unused_numbers(), suffix
        self._added: dict[Given, torch.Tensor] = {}

    def new_value(self, dtype: torch.dtype, shape: tuple[Expression, ...]) -> Value:
        return Value(next(self._numbers), dtype, shape)

    def add(self, tensor: torch.Tensor, like: Value) -> Value:
        value = self.new_value(tensor.dtype, tuple(tensor.shape))
        name = f"constant/{self._names[like]}.{self._suffix}{value.number}"
        self._added[Given(name, value, "constant")] = tensor.contiguous()
        return value

    def added_to(self, graph: Graph) -> Graph:
        tensors = {given.name: tensor for given, tensor in self._added.items()}
        weights = [*graph.weights, *self._added]
        return replace(graph, weights=weights, tensors={**graph.tensors, **tensors})
