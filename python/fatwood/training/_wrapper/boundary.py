"""Decides which of a block's outputs its program returns, and which are made from those.

Autograd must know when an output shares memory with an input or with another output, or a later
change in place would get wrong gradients. So such views are taken again, by torch, after the run.
"""

import collections
import contextlib
import itertools
from collections.abc import Iterator
from typing import Any

import torch
from torch.fx import Node

from fatwood._internals import dynamo, eager
from fatwood.training._wrapper import nodes
from fatwood.training._wrapper.blocks import Block, DivisionError


def _memories(example: Any) -> Iterator[int]:
    if isinstance(example, tuple | list):
        for item in example:
            yield from _memories(item)
    elif isinstance(example, torch.Tensor) and eager.has_storage(example):
        yield eager.memory_of(example)


class Boundary:
    """`core` is captured. Its outputs are `returned`, and then the views that it reads itself."""

    def __init__(self, block: Block) -> None:
        self._block, self._inputs = block, set(block.inputs)
        self._same: dict[Node, Node] = {}  # A node that gives back its operand, and that operand.
        self._outside: set[Node] = set()
        self.returned: list[Node] = []
        for node in filter(nodes.reshapes_in_place, block.body):
            if self._ancestry(node)[-1] in self._inputs:
                raise DivisionError([node])
        wanted = list(block.outputs)
        while more := [node for node in self._place(wanted) if node not in wanted]:
            wanted += more

        body, read = [], set(self.returned)
        for node in reversed(block.body):
            if node in read or node not in self._outside:
                body.append(node)
                read.update(node.all_input_nodes)
        views = dict.fromkeys(map(self._original, block.outputs))
        visible = [x for x in views if x in self._outside and x in read and nodes.is_tensor(x)]
        self.positions = [i for i, node in enumerate(block.inputs) if node in read]
        inputs = [block.inputs[i] for i in self.positions]
        self.core = Block(inputs, body[::-1], self.returned + visible)
        self.is_plain = self.returned == block.outputs and all(map(nodes.is_tensor, self.returned))

        self._without_gradients, records = set(), True
        for node in block.body:
            if nodes.name_of(node) == dynamo.SETS_GRAD_MODE:
                records = bool(node.args[0])
            elif not records:
                self._without_gradients.add(node)

    def _ancestry(self, node: Node) -> list[Node]:
        """From `node` back to the tensor that owns its memory."""
        memory, chain = set(_memories(nodes.example_of(node))), [node]
        while chain[-1] not in self._inputs:
            operands = nodes.operands_of(chain[-1])
            sharing = [x for x in operands if memory & set(_memories(nodes.example_of(x)))]
            if not sharing:
                break
            same = [x for x in sharing if nodes.example_of(x) is nodes.example_of(chain[-1])]
            chain.append((same or sharing)[0])
        while not nodes.is_tensor(chain[-1]) and chain[-1] not in self._inputs and chain[1:]:
            chain.pop()
        return chain

    def _is_known_outside(self, number: Node) -> bool:
        if number in self._inputs:
            return True
        operands = nodes.operands_of(number)
        if nodes.name_of(number) in ("size", "sym_size", "numel", "sym_numel"):
            return self._inputs.issuperset(operands)
        return all(
            nodes.is_wrapped_float(x) or (not nodes.is_tensor(x) and self._is_known_outside(x))
            for x in operands
        )

    def _place(self, wanted: list[Node]) -> dict[Node, None]:
        """Sorts `wanted` into returned and outside. Gives what the latter need besides."""
        chains = {node: self._ancestry(node) for node in wanted if nodes.is_tensor(node)}
        sharers = collections.Counter(chain[-1] for chain in chains.values())
        returned: list[Node] = []
        needed: list[Node] = []
        for node in wanted:
            chain = chains.get(node)
            if node in self._inputs:
                continue
            if chain and (chain[-1] in self._inputs or sharers[chain[-1]] > 1):
                for view, base in itertools.pairwise(chain):
                    needed += self._take_outside(view, base)
                returned += [] if chain[-1] in self._inputs else [chain[-1]]
            elif chain or (nodes.is_number(node) and not self._is_known_outside(node)):
                returned.append(node)
            elif isinstance(nodes.example_of(node), torch.Size) or nodes.is_number(node):
                self._outside.add(node)
                needed += nodes.operands_of(node)
            else:
                raise DivisionError([node])
        self.returned = list(dict.fromkeys(returned))
        return dict.fromkeys(needed)

    def _take_outside(self, view: Node, base: Node) -> list[Node]:
        if nodes.reshapes_in_place(view) or isinstance(view.target, eager.HigherOrderOperator):
            raise DivisionError([view])
        if nodes.example_of(view) is nodes.example_of(base):
            self._same[view] = base
            return []
        self._outside.add(view)
        return [operand for operand in nodes.operands_of(view) if operand is not base]

    def _original(self, node: Node) -> Node:
        while node in self._same:
            node = self._same[node]
        return node

    def value_of(self, node: Node, known: dict[Node, Any]) -> Any:
        """`known` has the block's inputs and the program's results, and gains what is made."""
        node = self._original(node)
        if node not in known:
            is_untracked = node in self._without_gradients
            with torch.no_grad() if is_untracked else contextlib.nullcontext():
                known[node] = nodes.evaluate(node, lambda x: self.value_of(x, known))
        is_carried = isinstance(known[node], torch.Tensor) and nodes.is_number(node)
        return known[node].item() if is_carried else known[node]
