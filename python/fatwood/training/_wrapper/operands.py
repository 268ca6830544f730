"""How a block's arguments become a program's inputs, which are all tensors."""

import collections
from collections.abc import Hashable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.fx import Node

from fatwood._capture import symbolic
from fatwood._capture.examples import Input, Size
from fatwood._internals import dynamo
from fatwood.training._wrapper import nodes
from fatwood.training._wrapper.blocks import Block


def _carrier(number: Any) -> Tensor | None:
    """An integer travels as a size, so that it can serve as one."""
    if type(number) is float:
        return torch.tensor(number, dtype=torch.float64, device="cpu")
    if type(number) is int and number >= 2:
        return torch.empty(number, 0, device="cpu")
    return number if isinstance(number, Tensor) else None


def _spelling(value: Any) -> str:
    return repr(value.item() if isinstance(value, Tensor) else value)


def symbolic_sizes(node: Node) -> dict[int, Any]:
    """Dynamo's expressions for the sizes that vary, by dimension."""
    sizes = map(symbolic.settled, getattr(nodes.example_of(node), "shape", ()))
    return {i: symbolic.expression(n) for i, n in enumerate(sizes) if isinstance(n, torch.SymInt)}


def input_name(node: Node) -> str:
    return nodes.plain_path(dynamo.path_of(node)) or node.name


class Operands:
    """The program takes the block's tensors, and then a carrier for each number that may vary.

    With `fixed`, it holds only for these numbers and sizes.
    """

    def __init__(
        self, block: Block, args: Sequence[Any], fixed: bool = False, carries_numbers: bool = True
    ) -> None:
        self.block, self.fixed = block, fixed
        self._carries_numbers = carries_numbers and not fixed
        self.tensors = [
            i
            for i, node in enumerate(block.inputs)
            if isinstance(args[i], Tensor) and not nodes.is_wrapped_float(node)
        ]
        sizes = {
            size: (place, axis)
            for place, i in enumerate(self.tensors)
            for axis, size in symbolic_sizes(block.inputs[i]).items()
            if axis < args[i].dim()
        }
        self._sizes: dict[int, tuple[int, int]] = {}  # Numbers that are a tensor's size.
        self._numbers: list[int] = []
        for index in sorted(set(range(len(args))) - set(self.tensors)):
            example = nodes.example_of(block.inputs[index])
            if isinstance(example, torch.SymInt) and symbolic.expression(example) in sizes:
                self._sizes[index] = sizes[symbolic.expression(example)]
            else:
                self._numbers.append(index)
        self.can_be_fixed = not fixed and bool(sizes or self._numbers)

    def _carriers(self, args: Sequence[Any]) -> dict[int, Tensor]:
        found = {i: _carrier(args[i]) for i in self._numbers if self._carries_numbers}
        return {i: carrier for i, carrier in found.items() if carrier is not None}

    def given(self, args: Sequence[Any]) -> tuple[list[Tensor], Hashable]:
        """The program's inputs, and what it takes for granted about the other arguments."""
        tensors = [args[i] for i in self.tensors]
        if not self._numbers:
            return tensors, ()
        carriers = self._carriers(args)
        key: list[Any] = [
            type(args[i]) if i in carriers else _spelling(args[i]) for i in self._numbers
        ]
        return [*tensors, *carriers.values()], tuple(key)

    def inputs(self, args: Sequence[Any]) -> list[Input]:
        found = []
        symbols: dict[Any, str] = collections.defaultdict(lambda: f"s{len(symbols)}")
        for index in self.tensors:
            node = self.block.inputs[index]
            # Dynamo has decided every test of a varying size as if it were at least 2.
            sizes = {
                axis: Size(symbols[size] if size.is_Symbol else None, low=2)
                for axis, size in ({} if self.fixed else symbolic_sizes(node)).items()
                if axis < args[index].dim() and args[index].size(axis) >= 2
            }
            found.append(Input(input_name(node), args[index], sizes))
        for index, carrier in self._carriers(args).items():
            sizes = {0: Size()} if carrier.dim() else {}
            found.append(Input(self.block.inputs[index].name, carrier, sizes))
        names = [given.name for given in found]
        for index, given in enumerate(found):
            given.name += f".{index}" if names.count(given.name) > 1 else ""
        return found

    def arguments(self, args: Sequence[Any], given: Sequence[Tensor]) -> list[Any]:
        """The block's arguments, with `given` standing for the program's inputs."""
        found = list(args)
        for index, tensor in zip([*self.tensors, *self._carriers(args)], given, strict=True):
            if isinstance(args[index], Tensor):
                found[index] = tensor
            else:
                found[index] = tensor.size(0) if tensor.dim() else tensor.item()
        for index, (place, axis) in self._sizes.items():
            found[index] = given[place].size(axis)
        return found
