"""Stores a weight in the 16-bit type that the graph would convert it to on each call."""

from dataclasses import replace

import torch

from fatwood._graph import Given, Graph, Node, Place, Value
from fatwood._graph.values import torch_name
from fatwood._passes import dead_code


def _narrows(node: Node) -> bool:
    if node.op != "aten::_to_copy" or node.arguments["device"] == Place.HOST:
        return False
    if node.arguments["memory_format"] not in (None, torch.preserve_format):
        return False
    is_wide = node.reads[0].dtype == torch.float32
    return is_wide and node.defines[0].dtype in (torch.bfloat16, torch.float16)


class _Narrower:
    def __init__(self, graph: Graph) -> None:
        self.weights: list[Given] = []
        self.tensors: dict[str, torch.Tensor] = {}
        self._graph = graph
        self._given = {
            weight.value: weight
            for weight in graph.weights
            if not (weight.on_host or graph.may_vary(weight) or weight.role == "state")
        }
        self._numbers = graph.unused_numbers()
        self._twins: dict[tuple[Value, torch.dtype], Value] = {}
        self._replaced: dict[Value, Value] = {}

    def rewrite(self, node: Node) -> list[Node]:
        if not _narrows(node) or not self._is_foldable(node):
            return [node.reading(self._replaced)]
        (source,), (result,) = node.reads, node.defines
        views = self._add_twin(source, result.dtype)
        self._replaced[result] = self._twins[source, result.dtype]
        return views

    def _is_foldable(self, cast: Node) -> bool:
        graph, aliases = self._graph, self._graph.aliases
        (source,), result = cast.reads, aliases.memory(cast.defines[0])
        if (
            result in aliases.written | aliases.returned
            or aliases.memory(source) in aliases.written
        ):
            return False
        if source not in self._given and result in graph.strides_matter_until:
            return False  # A copy has no gaps, and a view may.
        while (view := graph.producer(source)) and view.is_view and len(view.reads) == 1:
            if view.reads[0].dtype != source.dtype:
                return False
            (source,) = view.reads
        return source in self._given

    def _add_twin(self, value: Value, dtype: torch.dtype) -> list[Node]:
        """Returns the views that lead to it, as attention's three parts of one weight do."""
        if (value, dtype) in self._twins:
            return []
        view = self._graph.producer(value)
        twins = {
            wide: replace(wide, number=next(self._numbers), dtype=dtype)
            for wide in (view.defines if view else [value])
        }
        self._twins |= {(wide, dtype): twin for wide, twin in twins.items()}
        if view:
            (base,) = view.reads
            earlier = self._add_twin(base, dtype)
            return [*earlier, view.reading({base: self._twins[base, dtype]}).defining(twins)]
        weight = self._given[value]
        name = f"{weight.name}.{torch_name(dtype)}"
        self.weights.append(replace(weight, name=name, value=twins[value]))
        self.tensors[name] = self._graph.tensors[weight.name].to(dtype)
        return []


def narrow(graph: Graph) -> Graph:
    """For inference. The wide weight stays only if something else reads it, as a tied one's is."""
    narrower = _Narrower(graph)
    narrowed = graph.rewritten(narrower.rewrite)
    weights, tensors = [*graph.weights, *narrower.weights], {**graph.tensors, **narrower.tensors}
    return dead_code.remove(replace(narrowed, weights=weights, tensors=tensors))
