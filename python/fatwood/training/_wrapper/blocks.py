"""A run of consecutive nodes in one of Dynamo's graphs."""

import functools
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from torch.fx import Node

from fatwood.training._wrapper import nodes


def last_uses(uses: Sequence[Iterable[Node]], kept: Collection[Node]) -> list[list[Node]]:
    """For each step, the values to drop after it."""
    last = {node: time for time, used in enumerate(uses) for node in used if node not in kept}
    dropped: list[list[Node]] = [[] for _ in uses]
    for node, time in last.items():
        dropped[time].append(node)
    return dropped


@dataclass(frozen=True, eq=False)
class Block:
    inputs: list[Node]
    body: list[Node]
    outputs: list[Node]

    @functools.cached_property
    def _dropped(self) -> list[list[Node]]:
        uses = [[node, *nodes.operands_of(node)] for node in self.body]
        return last_uses(uses, set(self.outputs))

    def __call__(self, args: Sequence[Any], evaluate: Any = nodes.evaluate) -> list[Any]:
        """Runs it with torch's own ops."""
        values = dict(zip(self.inputs, args, strict=True))
        for node, dropped in zip(self.body, self._dropped, strict=True):
            values[node] = evaluate(node, values.__getitem__)
            for operand in dropped:
                del values[operand]
        return [values[node] for node in self.outputs]

    def part(self, body: list[Node]) -> "Block":
        inside = set(body)
        read = dict.fromkeys(operand for node in body for operand in nodes.operands_of(node))
        wanted = {x for node in self.body if node not in inside for x in node.all_input_nodes}
        wanted.update(self.outputs)
        inputs = [node for node in read if node not in inside]
        return Block(inputs, body, [node for node in body if node in wanted])


Function = Callable[[Sequence[Any]], Sequence[Any]]  # From a block's inputs to its outputs.


class Chain:
    """A block that runs as its parts, in turn."""

    def __init__(self, whole: Block, parts: Sequence[tuple[Block, Function]]) -> None:
        self._whole, self._parts = whole, parts
        uses = [part.inputs + part.outputs for part, _ in parts]
        self._dropped = last_uses(uses, set(whole.outputs))

    def __call__(self, args: Sequence[Any]) -> list[Any]:
        values = dict(zip(self._whole.inputs, args, strict=True))
        for (part, function), dropped in zip(self._parts, self._dropped, strict=True):
            values.update(
                zip(part.outputs, function([values[x] for x in part.inputs]), strict=True)
            )
            for node in dropped:
                del values[node]
        return [values[node] for node in self._whole.outputs]


class DivisionError(Exception):
    """One program cannot hold the block. With a `reason`, that is a failure to report."""

    def __init__(self, apart: Collection[Node], reason: str = "") -> None:
        super().__init__(reason)
        self.apart, self.reason = apart, reason
