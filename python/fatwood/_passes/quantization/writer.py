"""Writes the nodes that use a packed weight, in the place of one of torch's."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch

from fatwood._graph import Graph, Node, Place, Value
from fatwood._graph.expressions import Expression
from fatwood._passes.quantization.packing import Packed
from fatwood._passes.weights import Weights

_WINDOW = ("stride", "padding", "dilation", "transposed", "output_padding", "groups")

Stored = tuple[list[Value], list[int]]  # A packed weight's parts and its form, as operands.


def is_plain_product(node: Node) -> bool:
    if node.op != "aten::addmm":
        return node.op in ("aten::mm", "aten::_int_mm")
    given = node.arguments
    is_row: bool = given["self"].shape == node.defines[0].shape[1:]
    return is_row and given["beta"] == given["alpha"] == 1


def is_plain_convolution(node: Node) -> bool:
    """Or its backward pass."""
    is_so = node.op in ("aten::convolution", "aten::convolution_backward")
    return is_so and node.arguments["groups"] == 1 and not node.arguments["transposed"]


def operands_of(layer: Node) -> tuple[Value, Value, Value | None]:
    """The input, the weight and the bias of a product or a convolution."""
    given = layer.arguments
    if "weight" in given:
        return given["input"], given["weight"], given.get("bias")
    is_biased = "mat1" in given
    return (
        given["mat1" if is_biased else "self"],
        given["mat2"],
        given["self"] if is_biased else None,
    )


def as_matrix(filters: torch.Tensor) -> torch.Tensor:
    """A row for each filter, with the channels of each tap together."""
    return filters.movedim(1, -1).flatten(1)


class Writer:
    def __init__(self, graph: Graph, suffix: str) -> None:
        self.weights = Weights(graph, suffix)
        self.replaced: dict[Node, list[Node]] = {}
        self._graph = graph
        self._old: Node

    def begin(self, old: Node) -> None:
        self._old, self.replaced[old] = old, []

    def store(self, packed: Packed, like: Value) -> Stored:
        return [self.weights.add(part, like) for part in packed.parts], packed.form

    def add(self, op: str, args: list[Any], results: list[Any], **kwargs: Any) -> None:
        new = replace(self._old, op=op, args=args, results=results, kwargs=kwargs)
        self.replaced[self._old].append(new)

    def call(
        self, op: str, args: list[Any], dtype: torch.dtype, shape: Sequence[Expression]
    ) -> Value:
        self.add(op, args, [result := self.weights.new_value(dtype, tuple(shape))])
        return result

    def cast(self, value: Any, dtype: torch.dtype = torch.float32) -> Any:
        if value is None or value.dtype == dtype:
            return value
        result = self.weights.new_value(dtype, value.shape)
        self.add("aten::_to_copy", [value], [result], dtype=dtype, device=Place.MAIN)
        return result

    def layer(self, kind: str, x: Value, weight: Stored, *rest: Any) -> Value:
        """The op of that kind, "quantized" or "integer", that stands for the old product."""
        old, (third, *last) = self._old, rest
        dtype, shape = torch.int32 if kind == "integer" else torch.float32, old.defines[0].shape
        if "convolution" not in old.op:
            return self.call(f"fatwood::{kind}_mm", [x, *weight, *rest], dtype, shape)
        kernel = list(old.arguments["weight"].shape[2:])
        args = [x, *weight, kernel, third, *(old.arguments[name] for name in _WINDOW), *last]
        return self.call(f"fatwood::{kind}_convolution", args, dtype, shape)

    def end(self, value: Value, result: Value | None = None) -> None:
        """The last node has made `value`. It becomes `result`, by default the old node's."""
        result = result or self._old.defines[0]
        value, nodes = self.cast(value, result.dtype), self.replaced[self._old]
        nodes[-1] = nodes[-1].defining({value: result})

    def finished(self) -> Graph:
        return self.weights.added_to(self._graph.rewritten(lambda x: self.replaced.get(x, [x])))
